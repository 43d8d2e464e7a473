"""Evidence from direct links, and from the relation paths whose precision kgprep measured."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore import paths
from kgcore.artifact import Artifact
from kgcore.paths import Edges, Walks
from kgcore.ragged import Array, offsets_of
from kgtrain.evidence import sheet as s
from kgtrain.evidence.lookups import holds, tails_of
from kgtrain.evidence.sheet import Sheet, claim

UNSEEN_MISSES = 5  # added to a path's ends, so that two hits in two are not a certainty

follow = njit(cache=True, nogil=True)(paths.follow)


class Rules(NamedTuple):
    first: Array  # int64 [relations + 1]; where each relation's paths start
    steps: Array  # int32 [paths, 3]
    precision: Array  # float32 [paths]

    @classmethod
    def of(cls, measured_on: Artifact, used_on: Artifact, links: bool) -> "Rules":
        """The paths of one graph, in the relation numbers of another. Without `links`, none of one hop."""
        names = ("relation", "first", "second", "third")
        rules = np.column_stack([measured_on.column("paths", name) for name in names])
        precision = measured_on.column("paths", "hits") / (measured_on.column("paths", "reached") + UNSEEN_MISSES)
        renumbered = np.where(rules >= 0, measured_on.relation_numbers_in(used_on)[rules], -1)
        kept = np.flatnonzero(((renumbered >= 0) == (rules >= 0)).all(1) & (links | (rules[:, 2] >= 0)))
        kept = kept[np.lexsort(renumbered[kept].T[::-1])]
        first = offsets_of(np.bincount(renumbered[kept, 0], minlength=2 * used_on.manifest.relations))
        return cls(first, renumbered[kept, 1:].astype(np.int32, order="C"), precision[kept].astype(np.float32))


@njit(cache=True, nogil=True, fastmath=True)
def add_paths(sheet: Sheet, edges: Edges, rules: Rules, head: int, relation: int, walks: Walks) -> None:
    row_of, entity_of, values, size = sheet
    first, end = rules.first[relation], rules.first[relation + 1]
    follow(edges, head, rules.steps[first:end], walks)
    bounds, ends, chances = walks.bounds, walks.ends, walks.chances
    for path in range(end - first):
        precision, start, stop = rules.precision[first + path], bounds[path], bounds[path + 1]
        direct, short = rules.steps[first + path, 1] < 0, rules.steps[first + path, 2] < 0
        surprise, share = -np.log1p(-precision), precision / np.float32(max(stop - start, 1))
        for at in range(start, stop):
            row = claim(row_of, entity_of, size, ends[np.uint64(at)])
            if direct:
                values[row, s.LINK_PRECISION] = max(values[row, s.LINK_PRECISION], precision)
                continue
            best, second = values[row, s.BEST_PATH], values[row, s.SECOND_PATH]
            values[row, s.BEST_PATH] = max(best, precision)
            values[row, s.SECOND_PATH] = max(second, min(best, precision))
            values[row, s.THIRD_PATH] = max(values[row, s.THIRD_PATH], min(second, precision))
            values[row, s.ANY_PATH] += surprise
            values[row, s.BEST_SHORT_PATH] = max(values[row, s.BEST_SHORT_PATH], precision * np.float32(short))
            values[row, s.PATH_SHARE] += share
            values[row, s.PATH_CHANCE] += precision * chances[np.uint64(at)]


@njit(cache=True, nogil=True)
def count_links(edges: Edges, head: int, relation: int, candidate: int) -> tuple[int, int]:
    """Edges between the two under other relations: those that point the way of `relation`, and the rest."""
    first_pair = edges.first_pair
    if first_pair[head + 1] - first_pair[head] > first_pair[candidate + 1] - first_pair[candidate]:
        head, relation, candidate = candidate, relation ^ 1, head
    along = against = 0
    for pair in range(first_pair[head], first_pair[head + 1]):
        other = edges.pair_relation[pair]
        if other != relation and holds(tails_of(edges, pair), candidate):
            along += (other ^ relation) & 1 == 0
            against += (other ^ relation) & 1
    return along, against
