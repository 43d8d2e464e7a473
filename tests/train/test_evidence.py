"""The evidence kernels against sets and dictionaries."""

from collections import defaultdict
from math import log1p

import numpy as np
import pytest

import kgprep
from kgcore import columns
from kgcore.ragged import group
from kgtrain.evidence import sheet as s
from kgtrain.evidence.gather import Evidence
from kgtrain.evidence.paths import UNSEEN_MISSES
from kgtrain.evidence.peers import MOST_PEERS_OF_AN_ANCHOR
from kgtrain.graph import Graph
from toys import answers, build_families, build_toy, frame, named, simple_walks


def gathered(artifact, heads, relations, links=True, words=False, threads=1, allowed=None, paths_from=None):
    """With every entity among the extra candidates."""
    graph = Graph(artifact)
    everyone = np.tile(np.arange(graph.entities), (len(heads), 1))
    evidence = Evidence(graph, paths_from or artifact, links, words, threads)
    return evidence.gather(
        heads, relations, everyone[:, :0], everyone, graph.training_answers(heads, relations), allowed
    )


def plain_evidence(artifact, head, relation):
    tails, expected = answers(artifact), np.zeros((artifact.manifest.entities, s.COLUMNS))
    anchors, precisions = tails.get((head, relation), set()), defaultdict(list)
    for own, *steps, reached, hits in zip(*(column.tolist() for column in artifact.parts["paths"][0].values())):
        steps, precision = [step for step in steps if step >= 0], hits / (reached + UNSEEN_MISSES)
        walks = simple_walks(tails, head, steps) if own == relation else []
        for end in (ends := {walk[-1] for walk, _ in walks}):
            column = {1: s.LINK_PRECISION, 2: s.BEST_SHORT_PATH}.get(len(steps), s.BEST_PATH)
            expected[end, column] = max(expected[end, column], precision)
            if len(steps) > 1:
                precisions[end].append(precision)
                expected[end, s.ANY_PATH] -= log1p(-precision)
                expected[end, s.PATH_SHARE] += precision / len(ends)
        for walk, chance in walks if len(steps) > 1 else ():
            expected[walk[-1], s.PATH_CHANCE] += precision * chance
    for end, found in precisions.items():
        expected[end, s.BEST_PATH : s.ANY_PATH] = [*sorted(found, reverse=True), 0, 0][:3]

    def peers(view, subject):
        return [
            pair for pair in zip(*(row[0].tolist() for row in artifact.peers(view, np.array([subject]), 50))) if pair[1]
        ]

    (pair,) = artifact.find_pairs(np.array([head]), np.array([relation]))
    for at, order in enumerate(("first", "high")):
        for peer, similarity in (found := peers(f"e_{order}", head)):
            expected[[*tails.get((peer, relation), ())], s.FIRST_VOTES + at] += similarity / sum(x for _, x in found)
        for peer, similarity in (found := peers(f"er_{order}", pair) if anchors else []):
            expected[artifact.anchors.row(peer), s.FIRST_PAIR_VOTES + at] += similarity / sum(x for _, x in found)
        for anchor in anchors:
            for peer, similarity in peers(f"e_{order}", anchor)[:MOST_PEERS_OF_AN_ANCHOR]:
                expected[peer, s.FIRST_LIKENESS + at] += similarity / len(anchors)
        for entity in range(len(expected)):
            found = peers(f"e_{order}", entity)
            expected[entity, s.FIRST_KINSHIP + at] = sum(x for p, x in found if p in anchors) / (
                sum(x for _, x in found) or 1
            )

    expected[[*anchors], s.FIRST_PAIR_VOTES : s.FIRST_LIKENESS] = 0
    neighbors, masses = defaultdict(list), {head: 1.0}
    for (entity, other), ends in tails.items():
        neighbors[entity] += ends
        if entity == head and other != relation:
            expected[[*ends], s.LINK_TO + (other ^ relation) % 2] += 1
    for hop in range(1, 7):
        masses, earlier = defaultdict(float), masses
        for entity, mass in earlier.items():
            for neighbor in neighbors[entity]:
                if neighbor not in (head, entity):
                    masses[neighbor] += mass / len(neighbors[entity])
        for entity, mass in masses.items():
            expected[entity, s.COMMON_NEIGHBORS + (hop > 2)] += mass * (hop > 1)
            expected[entity, s.HOPS_SAVED] = max(expected[entity, s.HOPS_SAVED], (7 - hop) ** 2)
    return expected


def test_every_column_equals_its_definition(toy):
    queries = toy.triples("valid").with_inverses().take(slice(0, None, 4))
    found = gathered(toy, *queries[:2], threads=3)
    evidence = found.evidence[:, -toy.manifest.entities :] ** 2
    for row, (head, relation, _) in enumerate(zip(*queries)):
        expected = plain_evidence(toy, head, relation)
        assert evidence[row] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert evidence[..., s.BEST_PATH : s.NAMED_BY_HEAD].any((0, 1)).all()


def test_proposals_are_the_strongest_new_and_allowed_candidates(families):
    queries, allowed = families.triples("valid").take(slice(20)), np.arange(families.manifest.entities) % 3 > 0
    found, tails, count = gathered(families, *queries[:2], allowed=allowed), answers(families), len(allowed)
    for row, (head, relation, _) in enumerate(zip(*queries)):
        proposed = found.candidates[row, :-count][found.candidates[row, :-count] >= 0].tolist()
        assert len({*proposed}) == len(proposed) and allowed[proposed].all() and not tails[head, relation] & {*proposed}
        by_path = found.evidence[row, -count:, s.BEST_PATH] * allowed
        by_path[[*tails[head, relation]]] = 0
        assert by_path.argmax() in proposed or not by_path.any()


def test_without_links_a_direct_edge_leaves_no_trace_in_paths_or_nearness(families):
    """Take away the edge between a child and its mother, and ask for the child's siblings."""
    triples = named(families, "train")
    link = min(
        triple
        for triple in triples
        if triple[1] == "father" and triple[0] in {t[0] for t in triples if t[1] == "sibling"}
    )
    apart = kgprep.build(frame(triples - {link}), out="apart", train_on_all=True)

    def of_the_pair(artifact, links):
        head, tail = (artifact.entities.find(end) for end in link[::2])
        relations = np.array([2 * artifact.relations.find(name) for name in ("mother", "sibling", "married")])
        found = gathered(artifact, np.full(3, head), relations, links, paths_from=families)
        return found.evidence[:, tail - artifact.manifest.entities]

    traceless = [*s.SIGNALS["link"], *range(s.BEST_PATH, s.PATH_SHARE), s.FAR_WALKS, s.HOPS_SAVED]
    assert of_the_pair(families, False)[:, traceless] == pytest.approx(of_the_pair(apart, False)[:, traceless])
    assert of_the_pair(families, True)[:, s.LINK_TO].all() and not of_the_pair(apart, True)[:, s.LINK_TO].any()


def test_words_weigh_what_one_text_says_of_the_other(toy):
    head, town, dish = (toy.entities.find(id_) for id_ in ("p0", "red-town", "blue-dish1"))
    asked = np.array([head]), np.array([0])
    words = gathered(toy, *asked, words=True).evidence[0, -toy.manifest.entities :]
    assert 0 < words[town, s.NAMED_BY_HEAD] < 1  # "a red person" has one of the two words of "red town"
    assert not words[dish, s.SIGNALS["words"]].any() and not words[head, s.SIGNALS["words"]].any()
    assert words[toy.entities.find("p6"), s.TEXTS_ALIKE] > words[toy.entities.find("p7"), s.TEXTS_ALIKE] > 0
    assert not gathered(toy, *asked).evidence[..., s.SIGNALS["words"]].any()


def test_test_triples_reach_no_evidence(families):
    other = build_families("other", test=slice(100, 110))
    queries = families.triples("valid").with_inverses()
    assert other.entities.ids == families.entities.ids
    for ours, theirs in zip(gathered(families, *queries[:2]), gathered(other, *queries[:2])):
        assert np.array_equal(ours, theirs)


def test_peers_in_several_parts_read_as_one(toy, monkeypatch):
    from kgtrain.evidence.lookups import PeerTable, peers_of

    monkeypatch.setattr(columns, "MAX_ROWS", 700)
    table = PeerTable.of(build_toy("cut"), "e_high")
    assert len(table.peer) > 3
    for subject in range(toy.manifest.entities):
        assert np.array_equal(peers_of(table, subject)[0], toy.peers("e_high", np.array([subject]), 50)[0][0])


def test_a_hub_costs_a_bounded_number_of_rows():
    star = [(f"e{n}", "in", "hub") for n in range(5000)] + [(f"e{n}", "next", f"e{n + 1}") for n in range(0, 5000, 2)]
    graph = Graph(kgprep.build(frame(star), out="star", neighbors=5, train_on_all=True))
    evidence, nobody = Evidence(graph, graph.artifact, True, False), np.empty((1, 0), int)
    for head in (graph.artifact.entities.find("hub"), 0):
        for relation in range(4):
            everyone = np.arange(graph.entities)[None]
            found = evidence.gather(
                np.array([head]), np.array([relation]), nobody, everyone, group(nobody[0], nobody[0], 1), None
            )
            assert found.evidence[0, -graph.entities :, s.BEST_PATH : s.FIRST_KINSHIP].any(1).sum() < 200
