"""Bootstrap intervals. What is resampled is the triple, with both its queries, or the labelled entity."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from kgcore.ragged import Array
from kgtrain.ranking import by_query

RESAMPLES, TAILS = 1000, (0.025, 0.975)


class Interval(TypedDict):
    value: float
    low: float
    high: float


def outcomes(ranks: Array) -> dict[str, Array]:
    """Each metric's value for each triple. `ranks` holds a split's triples, then their inverses."""
    return {name: values.reshape(2, -1).mean(0) for name, values in by_query(ranks).items()}


def intervals(found: Mapping[str, Array]) -> dict[str, Interval]:
    """The mean of each, and the middle 95% of its means over resamples."""
    table, rng = np.stack([*found.values()]), np.random.default_rng(0)
    size = table.shape[1]
    means = [table @ np.bincount(rng.integers(size, size=size), minlength=size) / size for _ in range(RESAMPLES)]
    bounds = zip(found, table.mean(1).tolist(), *np.quantile(means, TAILS, axis=0).tolist())
    return {name: Interval(value=value, low=low, high=high) for name, value, low, high in bounds}


def paired(one: Mapping[str, Array], other: Mapping[str, Array]) -> dict[str, Interval]:
    """One run's lead over another on the same cases. Pairing takes out how hard each case is."""
    return intervals({name: one[name] - other[name] for name in one})
