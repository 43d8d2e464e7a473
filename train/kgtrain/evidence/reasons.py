"""The training facts behind each signal, for one query."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.paths import MOST_HOPS, Edges
from kgcore.ragged import Array, find_sorted
from kgcore.schema import ENTITY_VIEW, PAIR_VIEW
from kgtrain.evidence.gather import Evidence
from kgtrain.evidence.lookups import find_pair, holds, neighbors_of, tails_of
from kgtrain.evidence.nearness import FARTHEST, MOST_EDGES, MOST_NEIGHBORS
from kgtrain.evidence.paths import follow
from kgtrain.evidence.peers import MOST_PEERS, some_anchors
from kgtrain.evidence.words import STEM_LETTERS, split_words

MOST_REASONS = 2  # for one signal

Edge = tuple[int, int, int]  # its relation may be an inverse


class Reason(NamedTuple):
    text: str
    edges: list[Edge]


class Reasons:
    """Each method is named after a signal, and yields its reasons for one answer, strongest first."""

    def __init__(self, evidence: Evidence, head: int, relation: int) -> None:
        self.graph, self.head, self.relation = evidence.graph, head, relation
        self.artifact, (self.edges, rules, *_) = self.graph.artifact, evidence.sources
        self.follows_links = evidence.sources.links
        own = slice(*rules.first[relation : relation + 2])
        self.steps, self.precision = rules.steps[own], rules.precision[own]
        with evidence.room() as (_, walks):
            follow(self.edges, head, self.steps, walks)
            self.bounds = walks.bounds[: len(self.steps) + 1].copy()
            self.ends = walks.ends[: self.bounds[-1]].copy()
        self.pair = self.artifact.find_pairs(np.array([head]), np.array([relation]))
        self.anchors_of_query = self.graph.training_answers(np.array([head]), np.array([relation])).values
        self.parent = _parents(self.edges, head, FARTHEST if self.follows_links else 2)
        # Either order's peers, as (peer, similarity).
        self.alike = self._peers(ENTITY_VIEW, np.array([head]))[1:]
        self.alike_pairs = self._peers(PAIR_VIEW, self.pair[self.pair >= 0])[1:]
        self.like_anchors = self._peers(ENTITY_VIEW, some_anchors(self.anchors_of_query))

    def _peers(self, views: dict, subjects: Array) -> tuple[Array, Array, Array]:
        """The subject, peer and similarity of each stored pair, best first."""
        found = [self.artifact.peers(view, subjects, MOST_PEERS) for view in views.values()]
        peer, similarity = (np.concatenate(columns, 1) for columns in zip(*found))
        row, slot = np.nonzero(similarity)
        order = np.argsort(-similarity[row, slot], kind="stable")
        return subjects[row[order]], peer[row, slot][order], similarity[row, slot][order]

    def _between(self, one: int, other: int) -> list[Edge]:
        at = self.graph.neighbors.offsets[one] + np.flatnonzero(self.graph.neighbors.row(one) == other)
        return [(one, relation, other) for relation in self.graph.pair_relation[self.graph.edge_pair[at]].tolist()]

    def _name(self, entity: int) -> str:
        return self.artifact.entities.table["name"][entity].as_py()

    def link(self, answer: int) -> Iterator[Reason]:
        for edge in self._between(self.head, answer) if self.follows_links else ():
            if edge[1] != self.relation:
                precision = self.precision[(self.steps[:, 0] == edge[1]) & (self.steps[:, 1] < 0)]
                yield Reason("already linked" + "".join(f", with precision {p:.2f}" for p in precision), [edge])

    def paths(self, answer: int) -> Iterator[Reason]:
        paths = np.searchsorted(self.bounds, np.flatnonzero(self.ends == answer), "right") - 1
        for path in paths[np.argsort(-self.precision[paths], kind="stable")]:
            if len(steps := self.steps[path][self.steps[path] >= 0].tolist()) > 1:
                stops = _trace(self.edges, self.head, self.steps[path], answer)[: len(steps) + 1].tolist()
                yield Reason(f"a path with precision {self.precision[path]:.2f}", list(zip(stops, steps, stops[1:])))

    def peers(self, answer: int) -> Iterator[Reason]:
        (pairs, pair_similarities), graph = self.alike_pairs, self.graph
        heads = np.concatenate([self.alike[0], graph.pair_entity[pairs]])
        relations = np.concatenate([np.full(len(self.alike[0]), self.relation), graph.pair_relation[pairs]])
        similarities = np.concatenate([self.alike[1], pair_similarities])
        voters = np.flatnonzero(_have(self.edges, heads, relations, answer))
        if answer in self.anchors_of_query:
            voters = voters[voters < len(self.alike[0])]
        for at in voters[np.argsort(-similarities[voters], kind="stable")]:
            how = "has answers like those of" if at >= len(self.alike[0]) else "is like"
            text = f"{self._name(heads[at])} {how} {self._name(self.head)} (Jaccard {similarities[at]:.2f})"
            yield Reason(text, [(int(heads[at]), int(relations[at]), answer)])

    def anchors(self, answer: int) -> Iterator[Reason]:
        anchor, peer, similarity = self.like_anchors
        _, own, own_similarity = self._peers(ENTITY_VIEW, np.array([answer]))
        among = find_sorted(self.anchors_of_query, own) >= 0
        found = [*zip(similarity[peer == answer], anchor[peer == answer]), *zip(own_similarity[among], own[among])]
        for similarity, anchor in sorted(found, reverse=True):
            text = f"like the known answer {self._name(anchor)} (Jaccard {similarity:.2f})"
            yield Reason(text, [(self.head, self.relation, int(anchor))])

    def nearness(self, answer: int) -> Iterator[Reason]:
        chain = [answer]
        while self.parent[chain[-1]] >= 0:
            chain.append(int(self.parent[chain[-1]]))
        if len(chain) <= 2:  # linked, or out of reach: a common neighbour may still join them
            common = np.intersect1d(self.graph.neighbors.row(self.head), self.graph.neighbors.row(answer))
            common = common[(common != self.head) & (common != answer)]
            chain = [answer, int(common[self.graph.degrees[common].argmin()]), self.head] if len(common) else []
        if chain:
            hops = [self._between(one, other)[0] for one, other in zip(chain[::-1], chain[-2::-1])]
            yield Reason(f"joined in {len(hops)} hops", hops)

    def words(self, answer: int) -> Iterator[Reason]:
        table = self.artifact.entities.table.take([self.head, answer])
        names, texts = (split_words(table[column].fill_null("")).to_pylist() for column in ("name", "description"))
        stems = {word[:STEM_LETTERS] for word in names[0] + texts[0] if len(word) >= STEM_LETTERS} | {*names[0]}
        if shared := [word for word in dict.fromkeys(names[1] + texts[1]) if word and word[:STEM_LETTERS] in stems]:
            yield Reason(f"its text has words like those of {self._name(self.head)}: {', '.join(shared)}", [])


@njit(cache=True, nogil=True)
def _have(edges: Edges, heads: Array, relations: Array, tail: int) -> Array:
    found = np.zeros(len(heads), np.bool_)
    for at in range(len(heads)):
        found[at] = holds(tails_of(edges, find_pair(edges, heads[at], relations[at])), tail)
    return found


@njit(cache=True, nogil=True)
def _trace(edges: Edges, head: int, steps: Array, end: int) -> Array:
    """The entities of one walk along a path of two or three hops that is known to reach `end`."""
    stops = np.array([head, head, end, end])
    for a in tails_of(edges, find_pair(edges, head, steps[0])):
        stops[1], seconds = a, tails_of(edges, find_pair(edges, a, steps[1]))
        if np.int64(a) in (head, end):
            continue
        if steps[MOST_HOPS - 1] < 0:
            if holds(seconds, end):
                return stops
            continue
        for b in seconds:
            if b != head and b != a and b != end and holds(tails_of(edges, find_pair(edges, b, steps[2])), end):
                stops[2] = b
                return stops
    return stops


@njit(cache=True, nogil=True)
def _parents(edges: Edges, head: int, hops: int) -> Array:
    """For each entity that a bounded breadth-first search reaches, the one it came from; -1 for the rest."""
    queue, parent = np.empty(1 + hops * MOST_EDGES, np.int32), np.full(len(edges.first_pair), -1, np.int32)
    queue[0], first, end = head, 0, 1
    for _ in range(hops):
        frontier, first = queue[first:end], end
        for entity in frontier:
            neighbors = neighbors_of(edges, entity)
            if len(neighbors) <= MOST_NEIGHBORS and end + len(neighbors) <= first + MOST_EDGES:
                for neighbor in neighbors:
                    if parent[neighbor] < 0 and neighbor != head:
                        queue[end], parent[neighbor] = neighbor, entity
                        end += 1
    return parent
