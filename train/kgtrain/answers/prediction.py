"""`predict` and its bulk forms: the best answers, by name."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgcore.errors import KGError
from kgcore.ragged import Array, group
from kgcore.reading.grid import ReadOptions
from kgcore.reading.roles import QUERIES
from kgcore.reading.table import Source, read_table
from kgtrain.answers.calibration import calibrate
from kgtrain.answers.explanation import Signal, explanations
from kgtrain.answers.output import fact_columns
from kgtrain.answers.restriction import Candidates, allowed_entities
from kgtrain.backbones.textual import Textual
from kgtrain.ranker.ranker import Ranker
from kgtrain.runs.run import Run, open_for_facts
from kgtrain.scorer import Scorer, chunks
from kgtrain.text.tokens import entity_text

NUMBERS_AN_ANSWER = 32  # about, among the ranker's inputs


class Answer(TypedDict):
    entity: str
    name: str
    score: float
    known: bool  # the graph already holds this fact
    evidence: NotRequired[list[Signal]]


def predict(
    run: str | Path | Run,
    *,
    relation: str,
    head: str | None = None,
    tail: str | None = None,
    description: str | None = None,
    k: int = 10,
    types: Sequence[str] = (),
    candidates: Candidates | None = None,
    known: bool = False,
    explain: bool = False,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> list[Answer]:
    """The best tails of `head`, or the best heads of `tail`. Facts in the graph are hidden unless `known` is set.

    With a `description`, the head or tail is the name of a new entity. The graph has no evidence on it, so a text
    model answers alone. `explain` adds each signal's share of the score, and the facts behind it.
    """
    given = head if head is not None else tail
    if given is None or (head is not None and tail is not None):
        raise KGError("give either --head or --tail.")
    opened = open_for_facts(run, artifact, device)
    entities = opened.artifact.entities
    relations = np.array([2 * opened.artifact.relations.find(relation) + (head is None)])
    allowed = allowed_entities(opened.artifact, types, candidates)
    if description is None:
        answerer, heads = opened.answerer, np.array([entities.find(given)])
    else:
        answerer = next((model for model in opened.models if model.reads_text), opened).scorer
        if not isinstance(answerer.backbone, Textual):
            raise KGError(
                f"{opened.record.config.model} cannot read a description. Train a text model such as raa-kgc."
            )
        heads = np.array([answerer.backbone.tokens.describe_outsider(entity_text(given, description))])
    _, answers, scores = _best(answerer, heads, relations, k, allowed, known)
    facts = opened.graph.known.of(heads, relations).values
    found = [
        Answer(entity=entities.ids[answer], name=entities.names[answer], score=score, known=bool(answer in facts))
        for answer, score in zip(answers.tolist(), scores.tolist())
    ]
    if explain and found:
        for answer, signals in zip(found, explanations(answerer, heads, relations, answers, scores)):
            answer["evidence"] = signals
    return found


def predict_queries(
    run: str | Path | Run,
    queries: Source,
    *,
    k: int = 10,
    types: Sequence[str] = (),
    candidates: Candidates | None = None,
    known: bool = False,
    reading: ReadOptions | None = None,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> pa.Table:
    """Answers to a table of head, relation and tail, where each row leaves its head or its tail blank or "?"."""
    opened = open_for_facts(run, artifact, device)
    rows, graph = read_table(queries, QUERIES, reading), opened.artifact
    heads, relations = np.empty((2, rows.table.num_rows), np.int64)
    for row, (head, relation, tail) in enumerate(zip(*(column.to_pylist() for column in rows.table.columns))):
        ends = [end for end in (head, tail) if end not in (None, "?")]
        try:
            if len(ends) != 1:
                raise KGError("a query gives a head or a tail, and leaves the other blank or '?'.")
            heads[row] = graph.entities.find(ends[0])
            relations[row] = 2 * graph.relations.find(relation) + (head in (None, "?"))
        except KGError as error:
            raise KGError(f"{rows.source}, {rows.place(row)}: {error}") from None
    query, answers, scores = _best(
        opened.answerer, heads, relations, k, allowed_entities(opened.artifact, types, candidates), known
    )
    rank = np.arange(len(query)) - np.searchsorted(query, query) + 1
    return pa.table(
        {
            "query": query + 1,
            "rank": rank,
            **fact_columns(opened.artifact, heads[query], relations[query], answers),
            "score": scores,
        }
    )


def missing_facts(
    run: str | Path | Run,
    relation: str,
    *,
    k: int = 10,
    types: Sequence[str] = (),
    candidates: Candidates | None = None,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> pa.Table:
    """The likeliest facts of a relation that the graph lacks. `types` and `candidates` restrict their tails."""
    opened = open_for_facts(run, artifact, device)
    number, graph = 2 * opened.artifact.relations.find(relation), opened.graph
    # A model is never taught which entities can be heads at all, so only those like the known heads are asked.
    heads = graph.pair_entity[graph.pair_relation == number]
    kinds = opened.artifact.entities.table["type"]
    alike = pc.is_in(kinds, pc.drop_null(kinds.take(heads)).combine_chunks())
    heads = np.union1d(heads, np.flatnonzero(alike.to_numpy()))
    if not len(heads):
        raise KGError(f"{relation!r} has no training triple, so nothing is known of it. Choose another relation.")
    relations = np.full(len(heads), number)
    query, tails, _ = _best(
        opened.answerer, heads, relations, k, allowed_entities(opened.artifact, types, candidates), known=False
    )
    # Each head's scores have their own offset, so the shortlist is compared by calibrated plausibility.
    plausibility = calibrate(opened)
    scores, probabilities = plausibility(heads[query], relations[query], tails)
    top = np.argsort(-scores, kind="stable")[:k]
    facts = fact_columns(opened.artifact, heads[query[top]], relations[query[top]], tails[top])
    return pa.table({**facts, "score": scores[top], "probability": probabilities[top]})


def _best(
    answerer: Ranker | Scorer, heads: Array, relations: Array, k: int, allowed: Array | None, known: bool
) -> tuple[Array, Array, Array]:
    """The query, entity and score of each answer, best first within a query."""
    if k < 1:
        raise KGError(f"-k {k} must be at least 1.")
    graph = answerer.graph
    reflexive = np.isin(relations // 2, graph.reflexive_relations)

    def found() -> Iterator[tuple[Array, Array, Array]]:
        for rows in chunks(len(heads), max(graph.entities, NUMBERS_AN_ANSWER * min(k, graph.entities))):
            # The entity itself is no answer, unless the relation has self loops.
            owners = np.flatnonzero(~reflexive[rows] & (heads[rows] < graph.entities))
            hidden = heads[rows][owners]
            if not known:
                facts = graph.known.of(heads[rows], relations[rows])
                owners, hidden = np.concatenate([owners, facts.owners()]), np.concatenate([hidden, facts.values])
            answers, scores = answerer.best(
                heads[rows], relations[rows], k, group(owners, hidden, rows.stop - rows.start), allowed
            )
            shown = np.isfinite(scores)
            yield rows.start + np.nonzero(shown)[0], answers[shown], scores[shown]

    query, answers, scores = map(np.concatenate, zip(*found()))
    return query, answers, scores
