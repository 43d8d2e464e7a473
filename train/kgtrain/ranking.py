"""The filtered ranker, and the metrics."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgcore.artifact import Triples, pair_key
from kgcore.ragged import Array, Ragged, find_sorted, group
from kgtrain.hardware import to_device
from kgtrain.scorer import Scorer, cells, chunks, hiding, mixed, rows_in_cache

EXACT_FLOAT_SUM = 2**24
MOST_SHARING = 2**15  # queries in a chunk, however few rows they have


class SharedRows(NamedTuple):
    """Some queries, of which equal ones share a row of scores."""

    places: Array  # [queries]; among all that were given
    heads: Array  # [rows]
    relations: Array  # [rows]
    row: Array  # [queries], ascending


def shared_rows(queries: Triples, width: int) -> Iterator[SharedRows]:
    """In chunks that suit rows of `width` numbers."""
    keys = pair_key(queries.relation, queries.head)
    order = np.argsort(keys, kind="stable")
    for places in np.split(order, range(MOST_SHARING, len(order), MOST_SHARING)):
        members = Ragged(np.flatnonzero(np.diff(keys[places], prepend=-1, append=-1)), places)
        for chunk in chunks(members.size, width):
            own = members.take(np.arange(chunk.start, chunk.stop))
            first = own.values[own.offsets[:-1]]
            yield SharedRows(own.values, queries.head[first], queries.relation[first], own.owners())


def filtered_ranks(scores: Tensor, row: Array, gold: Array, known: Ragged) -> Tensor:
    """scores [rows, entities]; `known` lists each row's answers, every gold one included. A tie costs a half."""
    device, count = scores.device, scores.shape[1]
    rows = to_device(row, device)
    own = scores[rows, to_device(gold, device)][:, None]
    size, exact = rows_in_cache(scores), torch.float32 if count < EXACT_FLOAT_SUM else torch.float64
    with hiding(scores, cells(known, device)):
        blocks = (scores.index_select(0, at).sub_(bar).sign_() for at, bar in zip(rows.split(size), own.split(size)))
        lead = torch.cat([signs.sum(1, dtype=exact) for signs in blocks])
    # The signs sum to better - worse, and count = better + ties + worse.
    return 1 + (count + lead.double()) / 2


def rank(scorer: Scorer, queries: Triples, mixes: Sequence[Sequence[float]]) -> Array:
    """[mixes, queries]: the rank of each tail among all entities but the query's other known answers."""
    ranks = np.empty((len(mixes), queries.size))
    for places, heads, relations, row in shared_rows(queries, len(scorer.entities)):
        signals, gold = scorer.signals(heads, relations), queries.tail[places]
        known = scorer.graph.known.of(heads, relations)
        if scorer.only is not None:
            gold, columns = np.searchsorted(scorer.only, gold), find_sorted(scorer.only, known.values)
            known = group(known.owners()[columns >= 0], columns[columns >= 0], known.size)
        found = [filtered_ranks(mixed(signals, mix), row, gold, known) for mix in mixes]
        ranks[:, places] = torch.stack(found).cpu().numpy()
    return ranks


def by_query(ranks: Array) -> dict[str, Array]:
    return {"mrr": 1 / ranks, "mr": ranks, **{f"hits@{k}": ranks <= k for k in (1, 3, 10)}}


def metrics(ranks: Array) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in by_query(ranks).items()}
