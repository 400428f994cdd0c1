"""From a dataset to the tensors of each step."""
