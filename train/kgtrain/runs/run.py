"""`Run`: a saved model with any that were fused with it, and the ranker over them."""

import logging
from functools import cached_property
from pathlib import Path

from kgcore.artifact import Artifact, Triples, concatenate
from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.fetching import open_artifact
from kgtrain.graph import Answers, Graph
from kgtrain.hardware import choose_device
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shortlist import Judge, Popularity
from kgtrain.runs.record import RankerName, checked, member_folders, read_run_record, read_seen
from kgtrain.runs.saved import SavedModel
from kgtrain.scorer import Scorer

log = logging.getLogger("kgcomplete")


class Run(SavedModel):
    """A trained model, ready to answer. With `artifact`, it is applied to that graph instead of its own."""

    def __init__(
        self, path: str | Path, artifact: str | Path | Artifact | None = None, device: str | None = None
    ) -> None:
        read_run_record(Path(path))  # so that a wrong path is not reported as a missing artifact
        trained_on = open_artifact(Artifact(Path(path, "artifact")))
        graph = Graph(trained_on if artifact is None else open_artifact(artifact))
        super().__init__(Path(path), trained_on, graph, choose_device(device))
        self.seen = read_seen(self.path, self.record)
        if self.on_own_graph:
            graph.seen = self.seen

    def at_home(self, triples: Triples) -> Triples:
        """In the numbers of the graph that the run was trained on; negative where that lacks an id."""
        if self.on_own_graph:
            return triples
        entity, relation = self.own_rows["entities"], self.own_rows["relations"]
        return Triples(entity[triples.head], relation[triples.relation], entity[triples.tail])

    def has_learned(self, triples: Triples) -> Array:
        """Which of these were among its training triples, or those of the run that it started from."""
        return Answers(concatenate(self.trained_on.triples("train"), self.seen)).holds(self.at_home(triples))

    @cached_property
    def models(self) -> list[SavedModel]:
        folders = member_folders(self.path, self.record)
        return [self, *(SavedModel(folder, self.trained_on, self.graph, self.device) for folder in folders)]

    @cached_property
    def ranker_name(self) -> RankerName | None:
        """The ranker that serves this graph, if the run has one."""
        name: RankerName = "ranker" if all(model.knows_graph for model in self.models) else "ranker-for-new-entities"
        return name if self.record.has(name) and not self.artifact.manifest.settings.inductive else None

    @cached_property
    def ranker(self) -> Ranker | None:
        if self.ranker_name == "ranker-for-new-entities":
            by = "text and evidence" if any(model.reads_text for model in self.models) else "evidence alone"
            log.warning("%s has ids that this run has no vectors for, so it answers by %s.", self.artifact.path, by)
        return self.ranker_name and self.load_ranker(self.ranker_name)

    @property
    def answerer(self) -> Ranker | Scorer:
        return self.ranker or self.scorer

    def load_ranker(self, name: RankerName) -> Ranker:
        path = checked(self.path, self.record, f"{name}.safetensors")
        return Ranker(path, self.judges(name), self.graph, self.trained_on, self.device)

    def judges(self, ranker: RankerName) -> list[Judge]:
        scorers: list[Judge] = [model.scorer for model in self.models if ranker == "ranker" or model.reads_text]
        return scorers or [Popularity(self.graph, self.device)]


def open_run(run: "str | Path | Run", artifact: str | Path | None, device: str | None) -> Run:
    """An open run is reused, so that a program loads its model once."""
    if not isinstance(run, Run):
        return Run(run, artifact, device)
    if artifact is None and device is None:
        return run
    return Run(run.path, artifact or run.artifact, device or str(run.device))


def open_for_facts(run: "str | Path | Run", artifact: str | Path | None, device: str | None) -> Run:
    if (opened := open_run(run, artifact, device)).classifies:
        raise KGError(f"{opened.path} classifies entities, and cannot judge facts. Use `predict` without --relation.")
    return opened
