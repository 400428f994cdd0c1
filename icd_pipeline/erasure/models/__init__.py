"""Text-to-image models. Whatever differs between families is in that family's one file."""
