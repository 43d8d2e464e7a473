"""Filtered ranks under the ranker: the shortlist in its order, then everyone else in the first model's."""

import numpy as np
import torch

from kgcore.artifact import Triples, pair_key
from kgcore.ragged import Array, find_sorted
from kgtrain.hardware import to_device
from kgtrain.ranker.network import of_folds
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shortlist import shortlist
from kgtrain.ranking import filtered_ranks, shared_rows


def rerank(ranker: Ranker, queries: Triples, folds: Array) -> Array:
    """[2, queries]: ranks by the ranker, and by its first model alone. No answer is listed for being the answer.

    `folds` names the fold that never saw each triple, or is -1 for one that none saw.
    """
    graph, device, ranks = ranker.graph, ranker.device, np.empty((2, queries.size))
    for places, heads, relations, row in shared_rows(queries, graph.entities):
        logits, known, tails = ranker.logits(heads, relations), graph.known.of(heads, relations), queries.tail[places]
        at, gold = to_device(row, device), to_device(tails[:, None], device)
        bare = filtered_ranks(logits[0], row, tails, known)

        found = shortlist(ranker.evidence, logits, heads, relations)
        scores, listed = of_folds(ranker.by_fold(found, relations)[at], folds[places]), found.candidates[row]
        hidden = np.sort(pair_key(known.owners(), known.values))
        is_known = find_sorted(hidden, pair_key(np.arange(len(heads))[:, None], found.candidates).ravel()) >= 0
        rivals = to_device((listed >= 0) & ~is_known.reshape(found.candidates.shape)[row], device)
        is_gold = to_device(listed, device) == gold

        # The share of a place that each listed rival costs: by the ranker, and by the model.
        own = scores.where(is_gold, 0).sum(1, keepdim=True)
        by_ranker = ((scores - own).sign().where(rivals, -1) + 1).sum(1) / 2
        theirs = logits[0][at[:, None], to_device(listed, device)] - logits[0][at[:, None], gold]
        by_model = ((theirs.sign() + 1) * rivals).sum(1) / 2
        final = torch.where(is_gold.any(1), 1 + by_ranker, bare - by_model + rivals.sum(1))
        ranks[:, places] = torch.stack([final, bare]).cpu().numpy()
    return ranks
