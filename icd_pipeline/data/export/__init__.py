"""Datasets in other tools' formats, and corrected labels on their way back."""
