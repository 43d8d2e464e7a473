"""Why an answer was given: each signal's share of its score, and the facts behind that signal."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from kgcore.artifact import Artifact
from kgcore.ragged import Array
from kgtrain.answers.best import best_answers, hidden_answers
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


def explained_answers(
    answerer: Ranker | Scorer, heads: Array, relations: Array, k: int, known: bool, allowed: Array | None
) -> tuple[Array, Array, list[list[Signal]]]:
    """`best_answers` for one query, each with its signals: the model, then the others, largest share first."""
    graph = answerer.graph
    if isinstance(answerer, Scorer):
        _, answers, scores = best_answers(answerer, heads, relations, k, known, allowed)
        if heads[0] == graph.entities:
            return answers, scores, [[Signal(signal="model", share=score, reasons=[])] for score in scores.tolist()]
        evidence = Evidence(graph, graph.artifact, links=True, words=False)
        table = np.column_stack([scores, np.zeros((len(scores), len(SIGNALS)))])
    else:
        hidden = hidden_answers(graph, heads, relations, known)
        found, (slots,), (scores,) = answerer.choose(heads, relations, k, hidden, allowed)
        slots, scores = slots[np.isfinite(scores)], scores[np.isfinite(scores)]
        if not len(slots):
            return slots, scores, []
        answers, evidence = found.candidates[0, slots], answerer.evidence
        table = shares(answerer, found, relations, slots)
    reasons = Reasons(evidence, int(heads[0]), int(relations[0]))
    return answers, scores, _signals(reasons, answers, table, isinstance(answerer, Ranker))


def _signals(reasons: Reasons, answers: Array, table: Array, ranked: bool) -> list[list[Signal]]:
    artifact, explained = reasons.artifact, []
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
