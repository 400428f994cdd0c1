"""The dataset format: tars, sidecars, manifest and card."""
