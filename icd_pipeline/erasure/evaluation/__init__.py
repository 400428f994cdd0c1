"""Measuring a set of images: how often they hold a concept, and how good they are."""
