"""Datasets: reading sources, making shards, and handing them to people and other tools."""
