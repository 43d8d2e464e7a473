"""`analyze` and `compare`: every analysis of one run, and a paired interval between two."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kgcore.errors import KGError
from kgcore.ragged import Array, group
from kgcore.schema import Split
from kgtrain.analysis import geometry
from kgtrain.analysis.breakdowns import breakdowns
from kgtrain.analysis.confusion import confusion, distractors, reference_vectors
from kgtrain.analysis.intervals import Interval, intervals, outcomes, paired
from kgtrain.answers.classes import guesses
from kgtrain.answers.evaluation import Ranked, check_split, rank_split
from kgtrain.runs.run import Run, open_run

CASES, CASE_ANSWERS, SHOWN_ENTITIES = 5, 5, 4


class Study:
    """Samples depend only on the graph, so every run of it is shown the same queries and entities."""

    def __init__(self, run: Run, split: Split) -> None:
        check_split(split)
        self.run, self.split, self.graph = run, split, run.graph

    @cached_property
    def ranked(self) -> Ranked:
        return rank_split(self.run, self.split)

    @cached_property
    def outcomes(self) -> dict[str, Array]:
        if self.run.classifies:
            return {"accuracy": np.equal(*guesses(self.run, self.split)).astype(float)}
        return outcomes(self.ranked.ranks)

    @cached_property
    def cases_key(self) -> object:
        """Equal where two runs were judged on the same cases, in the same order."""
        artifact = self.run.artifact
        if self.run.classifies:
            return artifact.entities.ids, artifact.manifest.tables["labels"].values_sha256
        return artifact.entities.ids, artifact.relations.ids, np.stack(self.ranked.queries).tobytes()

    def findings(self, reference: torch.Tensor | None, entities: Sequence[str] = ()) -> dict[str, Any]:
        run, graph = self.run, self.graph
        found = {"split": self.split, "fingerprint": run.artifact.manifest.fingerprint, **self._metrics()}
        if not run.knows_graph or run.artifact.manifest.settings.inductive:  # there are no vectors, or no contexts
            return found
        found["drift"] = geometry.drift(graph, run.scorer.entities)
        found["neighbors"] = geometry.neighbors(run.scorer, self._entities(entities))
        if not run.classifies:
            queries = self.ranked.queries
            found["clusters"] = geometry.clusters(graph, run.scorer.entities, queries)
            found["confusion"] = confusion(run.scorer, queries, *distractors(graph, queries, reference))
        return found

    def _metrics(self) -> dict[str, Any]:
        if self.run.classifies:
            return {"queries": len(self.outcomes["accuracy"]), "metrics": intervals(self.outcomes)}
        queries, ranks, model_ranks, _ = self.ranked
        return {
            "queries": queries.size,
            "metrics": intervals(self.outcomes),
            "model": intervals(outcomes(model_ranks)),
            "by": breakdowns(self.graph, queries, ranks),
            "cases": [] if self.run.artifact.manifest.settings.inductive else self._cases(),
        }

    def _entities(self, named: Sequence[str]) -> Array:
        if named:
            return np.array([self.run.artifact.entities.find(name) for name in named])
        known_well = np.argsort(-self.graph.degrees[:-1], kind="stable")[
            : max(self.graph.entities // 10, SHOWN_ENTITIES)
        ]
        return np.random.default_rng(0).permutation(known_well)[:SHOWN_ENTITIES]

    def _cases(self) -> list[dict[str, Any]]:
        rows = np.random.default_rng(0).permutation(self.ranked.queries.size)[:CASES]
        asked, names = self.ranked.queries.take(rows), self.run.artifact.entities.table["name"]
        known = self.graph.known.of(asked.head, asked.relation)
        others = known.values != asked.tail[known.owners()]
        hidden = group(known.owners()[others], known.values[others], asked.size)
        answers, scores = self.run.answerer.best(asked.head, asked.relation, CASE_ANSWERS, hidden)
        return [
            {
                "entity": names[head].as_py(),
                "relation": geometry.relation_name(self.graph, relation),
                "answer": names[tail].as_py(),
                "rank": float(rank),
                "top": [
                    {"name": names[answer].as_py(), "score": float(score), "right": bool(answer == tail)}
                    for answer, score in zip(best, best_scores)
                    if np.isfinite(score)
                ],
            }
            for head, relation, tail, rank, best, best_scores in zip(*asked, self.ranked.ranks[rows], answers, scores)
        ]


def analyze(
    run: str | Path | Run,
    *,
    split: Split = "test",
    reference: str | None = None,
    entities: Sequence[str] = (),
    artifact: str | Path | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Every analysis that applies to the run. docs/analysis.md gives the keys.

    `reference` is an encoder for the confusion rate's distractors, and `entities` those whose neighbours are shown.
    """
    study = Study(open_run(run, artifact, device), split)
    return study.findings(
        None if reference is None else reference_vectors(study.graph, reference, study.run.device), entities
    )


def compare(
    run: str | Path | Run,
    other: str | Path | Run,
    *,
    split: Split = "test",
    artifact: str | Path | None = None,
    device: str | None = None,
) -> dict[str, Interval]:
    """The first run's lead over the other in each metric, with a paired 95% interval."""
    one, two = (Study(open_run(each, artifact, device), split) for each in (run, other))
    if one.cases_key != two.cases_key:
        raise KGError(f"{one.run.path} and {two.run.path} have different {split} cases. Compare runs of one artifact.")
    return paired(one.outcomes, two.outcomes)
