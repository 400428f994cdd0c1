"""Pure logic that every part shares: boxes, cells, prompts, pixels and settings."""
