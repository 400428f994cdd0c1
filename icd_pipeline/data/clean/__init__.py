"""The source again, in its own layout, with the marks dropped, cropped away or masked."""
