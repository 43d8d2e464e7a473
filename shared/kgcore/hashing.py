"""A seeded integer hash, so that ties and draws depend on ids alone."""

import numpy as np

from kgcore.ragged import Array


def hash_ids(ids: Array, seed: int) -> Array:
    """SplitMix64's output function over `ids`. For one seed, distinct ids give distinct uint64 values."""
    mixed = ids.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
