"""Erasing a concept from a diffusion model, sampling from it, and measuring the result."""
