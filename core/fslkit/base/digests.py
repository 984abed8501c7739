"""Digests of arrays and JSON-like values."""

import hashlib
import json

import numpy as np


def compute_digest(*parts: object) -> str:
    """A digest of arrays and JSON-like values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(repr(part.shape).encode())
            state.update(np.ascontiguousarray(part).data)
        else:
            state.update(json.dumps(part, sort_keys=True, default=str).encode())
    return state.hexdigest()[:32]
