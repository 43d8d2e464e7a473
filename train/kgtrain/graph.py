"""The training graph as the trainer reads it: mapped tables, and a few indexes derived on first use."""

from functools import cached_property

import numpy as np
from numba import njit

from kgcore.artifact import Artifact, Triples, concatenate, pair_key
from kgcore.paths import Edges
from kgcore.ragged import Array, Ragged, group, spans
from kgcore.schema import SPLITS, Split


class Graph:
    """Relations count inverses here. An edge is a row of the anchors table: a training triple or its inverse."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.entities = artifact.manifest.entities
        self.relations = 2 * artifact.manifest.relations
        self.anchors = artifact.anchors
        self.edge_pair = artifact.column("anchors", "pair")
        self.pair_entity = artifact.column("pairs", "entity")
        self.pair_relation = artifact.column("pairs", "relation")
        self.seen = artifact.triples("valid").take(slice(0))  # held-out triples that a warm start has trained on

    @property
    def edges(self) -> int:
        return len(self.edge_pair)

    @cached_property
    def adjacency(self) -> Edges:
        return Edges.of(self.entities, self.pair_entity, self.pair_relation, self.anchors)

    @cached_property
    def neighbors(self) -> Ragged:
        """Each entity's tails under any relation. One more, empty row stands for an entity outside the graph."""
        return Ragged(self.anchors.offsets[self.adjacency.first_pair], self.anchors.values)

    @cached_property
    def degrees(self) -> Array:
        return self.neighbors.lengths

    @cached_property
    def pairs_of_relation(self) -> Ragged:
        return group(self.pair_relation, np.arange(len(self.pair_relation), dtype=np.int32), self.relations)

    @cached_property
    def fan_out(self) -> Array:
        """Each relation's mean number of tails for a head that has any."""
        edges = np.bincount(self.pair_relation, self.anchors.lengths, self.relations)
        return edges / self.pairs_of_relation.lengths.clip(1)

    @cached_property
    def reflexive_relations(self) -> Array:
        """The rows of the relations that have a self loop in training."""
        train = self.artifact.triples("train")
        return np.unique(train.relation[train.head == train.tail] // 2)

    def answer_counts(self, pairs: Array) -> Array:
        return np.where(pairs >= 0, self.anchors.offsets[pairs + 1] - self.anchors.offsets[pairs], 0)

    def training_answers(self, heads: Array, relations: Array) -> Ragged:
        pairs = self.artifact.find_pairs(heads, relations)
        return spans(self.anchors.values, self.anchors.offsets[pairs], self.answer_counts(pairs))

    def answer_mask(self, pairs: Array, candidates: Array) -> Array:
        """[pairs, candidates]: whether the candidate is a training answer of the pair."""
        order = np.argsort(candidates, kind="stable")
        return _answer_mask(self.anchors, pairs, candidates[order].astype(np.int32), order)

    def held_out(self, split: Split) -> Triples:
        """The triples of a split that are fair to judge by."""
        triples = self.artifact.triples(split)
        return triples.take(~Answers(self.seen).holds(triples)) if self.seen.size else triples

    def candidates(self, split: Split) -> Array | None:
        """The entities that a split is ranked among, ascending. None means all."""
        held = self.artifact.triples(split)
        return np.union1d(held.head, held.tail) if self.artifact.manifest.settings.inductive else None

    @cached_property
    def known(self) -> "Answers":
        """The answers in every split, for filtering. Training never reads them."""
        return Answers(concatenate(*(self.artifact.triples(split) for split in SPLITS)).with_inverses())


class Answers:
    def __init__(self, triples: Triples) -> None:
        keys = pair_key(triples.head, triples.relation)
        order = np.argsort(keys)
        self.keys, self.tails = keys[order], triples.tail[order]

    def _bounds(self, heads: Array, relations: Array) -> tuple[Array, Array]:
        wanted = pair_key(heads, relations)
        return np.searchsorted(self.keys, wanted), np.searchsorted(self.keys, wanted, "right")

    def of(self, heads: Array, relations: Array) -> Ragged:
        first, end = self._bounds(heads, relations)
        return spans(self.tails, first, end - first)

    def counts(self, heads: Array, relations: Array) -> Array:
        first, end = self._bounds(heads, relations)
        return end - first

    def holds(self, triples: Triples) -> Array:
        """Whether each triple is known."""
        if not triples.size:
            return np.zeros(0, bool)
        return _among(self.tails, *self._bounds(triples.head, triples.relation), triples.tail)


@njit(cache=True, nogil=True)
def _among(values: Array, first: Array, end: Array, wanted: Array) -> Array:
    return np.array([wanted[row] in values[first[row] : end[row]] for row in range(len(wanted))])


@njit(cache=True, nogil=True)
def _answer_mask(anchors: Ragged, pairs: Array, ascending: Array, column: Array) -> Array:
    mask = np.zeros((len(pairs), len(column)), np.bool_)
    for row, pair in enumerate(pairs):
        tails = anchors.values[anchors.offsets[pair] : anchors.offsets[pair + 1]]
        # Walk the shorter list and search the longer, so that a hub costs no more than the candidates.
        if len(tails) < len(ascending):
            for tail in tails:
                at = np.searchsorted(ascending, tail)
                while at < len(ascending) and ascending[at] == tail:
                    mask[row, column[at]] = True
                    at += 1
        else:
            for at, candidate in enumerate(ascending):
                mask[row, column[at]] = tails[min(np.searchsorted(tails, candidate), len(tails) - 1)] == candidate
    return mask
