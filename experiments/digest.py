"""Short fingerprints. They name stored files, so they must never change."""

import json
from typing import Any

import xxhash


def digest(value: Any) -> str:
    """A fingerprint of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
