"""One file a model family: a subclass of `Family`, which `loading` finds here."""
