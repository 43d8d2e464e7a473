"""How strongly a run backs given triples: the numbers that calibration turns into a probability."""

import numpy as np
import torch

from kgcore.artifact import Triples, pair_key
from kgcore.ragged import Array
from kgtrain.hardware import to_device
from kgtrain.ranker.network import fold_of, of_folds
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shortlist import FLOOR, numbers_a_row, shortlist
from kgtrain.ranking import SharedRows, shared_rows
from kgtrain.scorer import Scorer, rows_in_cache

ROOMS = 4 ** np.arange(2, 16)  # slots for a query's tails


def strengths(answerer: Ranker | Scorer, triples: Triples, out_of_fold: bool = False) -> Array:
    """[triples, 2·n]. For each direction: the model's score and log-probability, then any ranker's log-probability."""
    queries = triples.with_inverses()
    found = np.empty((queries.size, 2 + isinstance(answerer, Ranker)))
    # Queries with about as many tails go together, so that a hub's do not pad every other's list.
    _, query, tails = np.unique(pair_key(queries.head, queries.relation), return_inverse=True, return_counts=True)
    room = ROOMS[np.searchsorted(ROOMS, tails)][query]
    for slots in np.unique(room).tolist():
        alike = np.flatnonzero(room == slots)
        for chunk in shared_rows(queries.take(alike), numbers_a_row(answerer.graph, slots)):
            places = alike[chunk.places]
            found[places] = _one_way(answerer, chunk, queries.tail[places], out_of_fold)
    return np.concatenate(np.split(found, 2), 1)


def _one_way(answerer: Ranker | Scorer, chunk: SharedRows, tails: Array, out_of_fold: bool) -> Array:
    _, heads, relations, row = chunk
    logits = answerer.logits(heads, relations) if isinstance(answerer, Ranker) else [answerer.logits(heads, relations)]
    first = logits[0]
    at = to_device(row, first.device)
    own = first[at, to_device(tails, first.device)]
    mass = torch.cat([block.logsumexp(1) for block in first.split(rows_in_cache(first))])
    found = torch.stack([own, own - mass[at]], 1).cpu().numpy()
    if isinstance(answerer, Scorer):
        return found

    # The ranker's is that of each tail beside its query's shortlist.
    slot = np.arange(len(row)) - np.searchsorted(row, row)
    extra = np.full((len(heads), slot.max() + 1), -1)
    extra[row, slot] = tails
    scores = answerer.by_fold(shortlist(answerer.evidence, logits, heads, relations, extra=extra), relations)
    listed, asked = scores.tensor_split([-extra.shape[1]], 1)
    folds = fold_of(heads[row], tails) if out_of_fold else np.full(len(row), -1)
    own = of_folds(asked[at, to_device(slot, first.device), None], folds)[:, 0]
    lead = own - of_folds(listed[at], folds).logsumexp(1)
    return np.column_stack([found, lead.clamp(FLOOR, 0).cpu().numpy()])
