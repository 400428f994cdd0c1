"""Fitting a detector for a concept, and scoring any detector against labels."""
