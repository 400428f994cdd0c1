"""The erasure methods that a benchmark compares: ours and the baselines."""
