"""The watermark injector."""
