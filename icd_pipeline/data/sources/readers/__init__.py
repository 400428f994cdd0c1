"""One file for each kind of source. To add a kind, put a subclass of `source.Reader` here."""
