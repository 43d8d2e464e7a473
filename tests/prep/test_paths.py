"""Relation paths against plain enumeration."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgprep
from kgcore.artifact import Triples
from kgcore.paths import MOST_WALKS, Edges, Walks
from kgprep.graph import inverse_graph
from kgprep.paths import follow
from toys import answers, frame, simple_walks


def ends_by_kernel(triples, entities, head, paths):
    columns = np.array(sorted(triples), np.int32).T
    edges = Edges.of(*inverse_graph(Triples(columns[0], 2 * columns[1], columns[2]), entities))
    walks = Walks.for_paths(len(paths), edges)
    follow(edges, head, np.array([[*path, -1, -1][:3] for path in paths], np.int32), walks)
    spans = map(slice, walks.bounds, walks.bounds[1:])
    return [dict(zip(walks.ends[span].tolist(), walks.chances[span].tolist())) for span in spans]


@given(
    st.sets(st.tuples(st.integers(0, 5), st.integers(0, 1), st.integers(0, 5)), min_size=1, max_size=30),
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=3), min_size=1, max_size=12),
    st.integers(0, 6),
)
def test_following_equals_enumeration(triples, paths, head):
    tails = defaultdict(set)
    for h, r, t in triples:
        tails[h, 2 * r].add(t)
        tails[t, 2 * r + 1].add(h)
    for path, found in zip(sorted(paths), ends_by_kernel(triples, 7, head, sorted(paths))):
        expected = defaultdict(float)
        for walk, chance in simple_walks(tails, head, path):
            expected[walk[-1]] += chance
        assert found == pytest.approx(expected)


def test_a_path_through_a_hub_is_not_followed():
    star = {(n, 0, 0) for n in range(1, MOST_WALKS + 2)}
    assert ends_by_kernel(star, MOST_WALKS + 2, 1, [[0], [0, 1]]) == [{0: 1.0}, {}]


def test_precisions_are_counts_over_the_relations_heads(families):
    tails, table = answers(families), [families.column("paths", name) for name in families.parts["paths"][0]]
    found = {}
    for relation, *steps, reached, hits in zip(*(column.tolist() for column in table)):
        steps = [step for step in steps if step >= 0]
        heads = [head for head, own in tails if own == relation]
        ends = {(head, walk[-1]) for head in heads for walk, _ in simple_walks(tails, head, steps)}
        assert (reached, hits) == (len(ends), sum(end in tails[head, relation] for head, end in ends))
        found[relation, *steps] = hits / reached
    mother, sibling = (2 * families.relations.find(name) for name in ("mother", "sibling"))
    assert found[mother, sibling, mother] == 1
    assert (mother, mother) not in found


def test_a_path_never_runs_through_the_edge_that_it_predicts():
    """Here r, r⁻¹, r would be a perfect rule if a walk could go there, back and there again."""
    built = kgprep.build(frame((f"a{n}", "r", f"b{n}") for n in range(50)), out="pairs")
    assert built.rows("paths") == 0
