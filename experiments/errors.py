"""The errors that a user of `experiments` can cause."""


class ExperimentError(ValueError):
    """A config, its data or its run folder is not usable. The message names the cause and the fix."""


def is_out_of_memory(error: Exception) -> bool:
    """JAX raises a `JaxRuntimeError` on a function's first call, and a `ValueError` on later ones."""
    return isinstance(error, RuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)
