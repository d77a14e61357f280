"""Keeps XLA's compilations between processes."""

import jax
import platformdirs

_MOST_BYTES = 2 * 2**30
_WORTH_KEEPING = 0.2  # seconds of compilation


def keep_compilations() -> None:
    """Unless the user has set JAX's cache up, put it in theirs. It must come before the first compilation."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("decodelab") / "xla"))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
