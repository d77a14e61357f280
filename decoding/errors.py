"""The errors that a user of `decoding` can cause."""


class StrategyError(ValueError):
    """A strategy is misspelled, or one of its arguments is out of range."""


class DecodingError(ValueError):
    """The prompts cannot be decoded, or a strategy left no token to draw."""
