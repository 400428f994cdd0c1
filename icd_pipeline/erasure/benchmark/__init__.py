"""Erasure methods side by side: the baselines, and the run from dataset to table."""
