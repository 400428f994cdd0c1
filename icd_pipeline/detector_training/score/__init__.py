"""Measure detectors against labels."""
