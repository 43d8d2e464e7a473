"""The training graph with inverses, grouped into anchor sets."""

from typing import NamedTuple

import numpy as np
import polars as pl

from kgcore.artifact import Triples
from kgcore.paths import Edges
from kgcore.ragged import Array, Ragged, offsets_of


class InverseGraph(NamedTuple):
    entities: int
    pair_entity: Array  # int32 [pairs]; pairs are sorted by entity, then relation
    pair_relation: Array  # int32 [pairs]
    anchors: Ragged  # each pair's tails, ascending

    def edges(self) -> Edges:
        return Edges.of(*self)


def inverse_graph(train: Triples, entities: int) -> InverseGraph:
    edges = pl.DataFrame(train.with_inverses()._asdict()).sort("head", "relation", "tail")
    pairs = edges.group_by("head", "relation", maintain_order=True).len()
    head, relation, tail = (np.array(column, np.int32) for column in (pairs["head"], pairs["relation"], edges["tail"]))
    return InverseGraph(entities, head, relation, Ragged(offsets_of(pairs["len"].to_numpy()), tail))
