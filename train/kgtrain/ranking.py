"""The filtered ranker, and the metrics."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from kgcore.artifact import Triples, pair_key
from kgcore.ragged import Array, Ragged, find_sorted, group
from kgtrain.hardware import to_device
from kgtrain.scorer import Scorer, chunks, mixed

EXACT_FLOAT_SUM = 2**24


def filtered_ranks(scores: Tensor, gold: Array, known: Ragged) -> Tensor:
    """scores [queries, entities]; `known` lists each query's answers once, gold included. A tie costs a half."""
    device, count = scores.device, scores.shape[1]
    # The signs sum to better - worse, and rivals = better + ties + worse.
    signs = (scores - scores.gather(1, to_device(gold[:, None], device))).sign_()
    signs[to_device(known.owners(), device), to_device(known.values, device)] = 0
    lead = sum(block.sum(1).double() for block in signs.split(EXACT_FLOAT_SUM, 1))
    return 1 + (to_device(count - known.lengths, device) + lead) / 2


def shared_rows(queries: Triples, entities: int) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Chunks in which equal queries share a row of scores: their places, the rows' heads and relations, their rows."""
    keys = pair_key(queries.relation, queries.head)
    order = np.argsort(keys, kind="stable")
    for chunk in chunks(queries.size, entities):
        rows = order[chunk]
        _, first, shared = np.unique(keys[rows], return_index=True, return_inverse=True)
        yield rows, queries.head[rows[first]], queries.relation[rows[first]], shared


def rank(scorer: Scorer, queries: Triples, mixes: Sequence[Sequence[float]]) -> Array:
    """[mixes, queries]: the rank of each tail among all entities but the query's other known answers."""
    order, found = [], []
    for rows, heads, relations, shared in shared_rows(queries, len(scorer.entities)):
        part, signals = queries.take(rows), scorer.signals(heads, relations)
        order.append(rows)
        known, at = scorer.graph.known.of(part.head, part.relation), scorer.backbone.tensor(shared)
        gold = part.tail
        if scorer.only is not None:
            gold, columns = np.searchsorted(scorer.only, gold), find_sorted(scorer.only, known.values)
            known = group(known.owners()[columns >= 0], columns[columns >= 0], part.size)
        found.append(
            torch.stack([filtered_ranks(mixed(signals, mix).index_select(0, at), gold, known) for mix in mixes])
        )
    ranks = np.empty((len(mixes), queries.size))
    ranks[:, np.concatenate(order)] = torch.cat(found, 1).cpu().numpy()
    return ranks


def by_query(ranks: Array) -> dict[str, Array]:
    return {"mrr": 1 / ranks, "mr": ranks, **{f"hits@{k}": ranks <= k for k in (1, 3, 10)}}


def metrics(ranks: Array) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in by_query(ranks).items()}
