"""Train a small heat-map detector."""
