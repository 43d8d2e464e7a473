"""How much of a score each signal is responsible for."""

from math import factorial

import numpy as np
import torch

from kgcore.ragged import Array
from kgtrain.evidence.sheet import SIGNALS
from kgtrain.hardware import to_device
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shortlist import Shortlist


def shares(ranker: Ranker, found: Shortlist, relations: Array, slots: Array) -> Array:
    """[slots, 1 + signals] for one query; each row sums to that candidate's score.

    The first is its score with no evidence at all. The rest are exact Shapley values: what a signal adds, averaged
    over every order in which the signals could be switched on.
    """
    count = len(SIGNALS)
    on = (np.arange(2**count)[:, None] >> np.arange(count)) & 1  # every subset of the signals
    masks = np.ones((len(on), found.inputs.shape[2]), np.float32)
    for signal, columns in enumerate(SIGNALS.values()):
        masks[:, columns] = on[:, [signal]]
    inputs = found.inputs[0, to_device(slots, ranker.device), None] * to_device(masks, ranker.device)
    variants = Shortlist(np.zeros((1, len(slots) * len(on))), found.linked, inputs.flatten(0, 1)[None], found.context)
    scores = ranker.by_fold(variants, relations).mean(-1).view(len(slots), len(on)).to("cpu", torch.float64).numpy()

    others = on.sum(1, keepdims=True) - on
    orders = np.array([factorial(size) * factorial(count - size - 1) / factorial(count) for size in range(count)])
    parts = scores @ (orders[others] * (2 * on - 1))
    absent = np.column_stack([(inputs[:, -1, columns] == 0).all(1).cpu().numpy() for columns in SIGNALS.values()])
    return np.column_stack([scores[:, 0], np.where(absent, 0, parts)])
