"""The text injector."""
