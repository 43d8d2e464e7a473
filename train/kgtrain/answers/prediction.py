"""`predict` and its bulk forms: the best answers, by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from kgcore.errors import KGError, check_count
from kgcore.reading.grid import ReadOptions
from kgcore.reading.roles import QUERIES
from kgcore.reading.table import Source, read_table
from kgtrain.answers.best import best_answers
from kgtrain.answers.explanation import Signal, explained_answers
from kgtrain.answers.output import fact_columns
from kgtrain.answers.restriction import Candidates, allowed_entities
from kgtrain.backbones.textual import Textual
from kgtrain.runs.run import Run, open_for_facts
from kgtrain.text.tokens import entity_text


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
    check_count(k)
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
    if explain:
        answers, scores, signals = explained_answers(answerer, heads, relations, k, known, allowed)
    else:
        (_, answers, scores), signals = best_answers(answerer, heads, relations, k, known, allowed), []
    facts = opened.graph.known.of(heads, relations).values
    found = [
        Answer(entity=entities.ids[answer], name=entities.names[answer], score=score, known=bool(answer in facts))
        for answer, score in zip(answers.tolist(), scores.tolist())
    ]
    for answer, evidence in zip(found, signals):
        answer["evidence"] = evidence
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
    check_count(k)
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
    allowed = allowed_entities(opened.artifact, types, candidates)
    query, answers, scores = best_answers(opened.answerer, heads, relations, k, known, allowed)
    rank = np.arange(len(query)) - np.searchsorted(query, query) + 1
    return pa.table(
        {
            "query": query + 1,
            "rank": rank,
            **fact_columns(opened.artifact, heads[query], relations[query], answers),
            "score": scores,
        }
    )
