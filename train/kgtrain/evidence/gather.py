"""All the evidence for a batch of queries: it adds its own candidates to a shortlist, then describes each one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from kgcore.artifact import Artifact
from kgcore.paths import Walks
from kgcore.ragged import Array, Ragged
from kgcore.schema import VIEWS
from kgtrain.evidence import sheet as s
from kgtrain.evidence.candidates import QUERY_TRAITS, TRAITS, Asked, Gathered, Sources, gather_into
from kgtrain.evidence.lookups import PeerTable
from kgtrain.evidence.paths import Rules
from kgtrain.evidence.sheet import COLUMNS, Sheet
from kgtrain.evidence.words import Words
from kgtrain.graph import Graph

# How many candidates each run of columns proposes, by their sum.
PROPOSALS = np.array(
    [
        (s.LINK_PRECISION, s.FIRST_VOTES, 24),
        (s.FIRST_VOTES, s.FIRST_KINSHIP, 8),
        (s.COMMON_NEIGHBORS, s.HOPS_SAVED, 8),
        (s.NAMED_BY_HEAD, COLUMNS, 24),
    ]
)
MOST_SAMPLED_ANSWERS = 2000


class Evidence:
    def __init__(self, graph: Graph, paths_from: Artifact, links: bool, words: bool, threads: int = 1) -> None:
        artifact, self.graph, self.threads = graph.artifact, graph, threads
        self.sources = Sources(
            graph.adjacency,
            Rules.of(paths_from, artifact, links),
            Words.of(artifact if words else None, graph.entities),
            links,
            *(PeerTable.of(artifact, view) for view in VIEWS),
        )
        self.proposals = PROPOSALS if words else PROPOSALS[:-1]
        self._fits: dict[int, Array] = {}
        self._rooms: list[tuple[Sheet, Walks]] = []

    def gather(
        self, heads: Array, relations: Array, given: Array, extra: Array, hidden: Ragged, allowed: Array | None
    ) -> Gathered:
        """A query's slots hold the `given` candidates, new proposals, then `extra` ones that are only described.

        What is `hidden`, or not `allowed`, is not proposed.
        """
        proposed = np.full((len(heads), self.proposals[:, 2].sum()), -1)
        candidates = np.concatenate([given, proposed, extra], 1)
        queries, slots = candidates.shape
        found = Gathered(
            candidates,
            np.zeros((queries, slots, COLUMNS), np.float32),
            np.zeros((queries, slots, TRAITS), np.float32),
            np.zeros((queries, slots), bool),
            np.zeros((queries, COLUMNS + QUERY_TRAITS), np.float32),
        )
        distinct, fit_of = np.unique(relations, return_inverse=True)
        fits = np.stack([self._fit(relation) for relation in distinct.tolist()])
        found.query[:, -3:] = self._relation_traits[relations]
        asked = Asked(
            heads.astype(np.int64),
            relations.astype(np.int64),
            Ragged(hidden.offsets, hidden.values.astype(np.int64)),
            np.ones(0, bool) if allowed is None else allowed,
            fits,
            fit_of,
            given.shape[1],
        )

        def work(first: int) -> None:
            with self.room() as room:
                gather_into(self.sources, asked, np.arange(first, queries, self.threads), self.proposals, *room, found)

        with ThreadPoolExecutor(self.threads) as pool:
            list((pool.map if queries > self.threads > 1 else map)(work, range(min(self.threads, queries))))
        return found

    @contextmanager
    def room(self) -> Iterator[tuple[Sheet, Walks]]:
        """Scratch space for one thread, kept for the next call."""
        try:
            room = self._rooms.pop()
        except IndexError:
            edges, rules = self.sources[:2]
            room = Sheet.blank(self.graph.entities), Walks.for_paths(int(np.diff(rules.first).max()), edges)
        yield room
        self._rooms.append(room)

    @cached_property
    def _relation_traits(self) -> Array:
        """[relations, 3]: the logarithms of its tails a head, its heads a tail, and its distinct tails."""
        graph, inverse = self.graph, np.arange(self.graph.relations) ^ 1
        return np.log1p(
            np.column_stack([graph.fan_out, graph.fan_out[inverse], graph.pairs_of_relation.lengths[inverse]])
        )

    def _fit(self, relation: int) -> Array:
        """For each relation s, the share of entities with s that are an answer of `relation` somewhere."""
        if relation not in self._fits:
            pairs, edges = self.graph.pairs_of_relation, self.sources.edges
            answers = self.graph.pair_entity[pairs.row(relation ^ 1)]
            stride = len(answers) // MOST_SAMPLED_ANSWERS + 1
            theirs = Ragged(edges.first_pair, edges.pair_relation).take(answers[::stride]).values
            fit = stride * np.bincount(theirs, minlength=self.graph.relations) / (pairs.lengths + 1)
            self._fits[relation] = fit.clip(max=1).astype(np.float32)
        return self._fits[relation]
