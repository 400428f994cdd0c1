"""Erasure training."""
