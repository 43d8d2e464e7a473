"""Why an answer was given: each signal's share of its score, and the facts behind that signal."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from kgcore.artifact import Artifact
from kgcore.ragged import Array
from kgtrain.evidence.gather import Evidence
from kgtrain.evidence.reasons import MOST_REASONS, Edge, Reasons
from kgtrain.evidence.sheet import SIGNALS
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shares import shares
from kgtrain.scorer import Scorer


class Fact(TypedDict):
    head: str
    head_name: str
    relation: str
    relation_name: str
    tail: str
    tail_name: str


class Reason(TypedDict):
    text: str
    facts: list[Fact]  # training triples


class Signal(TypedDict):
    signal: str
    share: float  # an answer's shares sum to its score
    reasons: list[Reason]


def explanations(
    answerer: Ranker | Scorer, heads: Array, relations: Array, answers: Array, scores: Array
) -> list[list[Signal]]:
    """For each answer to one query: the model, then the signals, largest share first."""
    graph, ranked = answerer.graph, isinstance(answerer, Ranker)
    if heads[0] == graph.entities:
        return [[Signal(signal="model", share=score, reasons=[])] for score in scores.tolist()]
    if isinstance(answerer, Ranker):
        evidence, table = answerer.evidence, shares(answerer, heads, relations, answers)
    else:
        evidence = Evidence(graph, graph.artifact, links=True, words=False)
        table = np.column_stack([scores, np.zeros((len(scores), len(SIGNALS)))])
    reasons, artifact, explained = Reasons(evidence, int(heads[0]), int(relations[0])), graph.artifact, []
    for answer, (own, *parts) in zip(answers.tolist(), table.tolist()):
        signals = []
        for name, share in zip(SIGNALS, parts):
            if share or (name != "words" and not ranked):  # with no ranker, the facts still inform
                distinct = _distinct(getattr(reasons, name)(answer))
                found = [Reason(text=text, facts=[_fact(artifact, e) for e in edges]) for text, edges in distinct]
                if share or found:
                    signals.append(Signal(signal=name, share=share, reasons=found))
        signals.sort(key=lambda signal: -signal["share"])
        explained.append([Signal(signal="model", share=own, reasons=[]), *signals])
    return explained


def _distinct(reasons: Iterator[tuple[str, list[Edge]]]) -> list[tuple[str, list[Edge]]]:
    found: dict[tuple[Edge, ...], tuple[str, list[Edge]]] = {}
    for text, edges in reasons:
        found.setdefault(tuple(edges), (text, edges))
        if len(found) == MOST_REASONS:
            break
    return [*found.values()]


def _fact(artifact: Artifact, edge: Edge) -> Fact:
    head, relation, tail = edge[::-1] if edge[1] % 2 else edge
    entities, relations = artifact.entities, artifact.relations
    return Fact(
        head=entities.ids[head],
        head_name=entities.names[head],
        relation=relations.ids[relation // 2],
        relation_name=relations.names[relation // 2],
        tail=entities.ids[tail],
        tail_name=entities.names[tail],
    )
