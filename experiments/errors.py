"""The errors that a user of `experiments` can cause."""


class ExperimentError(ValueError):
    """A config, its data or its run folder is not usable. The message names the cause and the fix."""
