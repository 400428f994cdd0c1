"""People's corrected labels, on their way back into a dataset."""
