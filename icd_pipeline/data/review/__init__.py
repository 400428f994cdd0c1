"""A page on this machine for correcting labels, and the server behind it."""
