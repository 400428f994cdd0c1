"""One HTML page about a dataset: statistics of all its rows, and a gallery of a few."""
