"""The error that a user of `lm` can cause."""


class ModelError(ValueError):
    """A model cannot be found, read or run as asked."""
