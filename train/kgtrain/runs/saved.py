"""One saved model, loaded for a graph that need not be its own."""

import logging
from functools import cached_property
from pathlib import Path

import torch

from kgcore.artifact import Artifact
from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.backbones import family_of
from kgtrain.backbones.table import tables_of
from kgtrain.graph import Graph
from kgtrain.model import Model
from kgtrain.runs.record import VECTORS, WEIGHTS, checked, read_run_record
from kgtrain.scorer import Scorer
from kgtrain.settings.overrides import apply
from kgtrain.settings.phases import phases_of
from kgtrain.tensor_files import Weights, load_tensors

log = logging.getLogger("kgcomplete")


class SavedModel:
    def __init__(self, path: Path, trained_on: Artifact, graph: Graph, device: torch.device) -> None:
        self.path, self.record, self.device = path, read_run_record(path), device
        self.trained_on, self.graph, self.artifact = trained_on, graph, graph.artifact
        if trained_on.manifest.fingerprint != self.record.artifact:
            raise KGError(f"{trained_on.path} is not the artifact that {path} was trained on. Copy the run again.")

    @property
    def on_own_graph(self) -> bool:
        return self.artifact.manifest.fingerprint == self.record.artifact

    @property
    def reads_text(self) -> bool:
        return family_of(self.record.config) == "text"

    @property
    def classifies(self) -> bool:
        return family_of(self.record.config) == "graph"

    @property
    def knows_graph(self) -> bool:
        return self.on_own_graph or self.reads_text or all((rows >= 0).all() for rows in self.own_rows.values())

    @cached_property
    def own_rows(self) -> dict[str, Array]:
        """The row that each entity, and each relation or inverse, had in training. Negative for a new one."""
        return {
            "entities": self.trained_on.entities.rows_of_ids(self.artifact.entities.ids),
            "relations": self.artifact.relation_numbers_in(self.trained_on),
        }

    @cached_property
    def model(self) -> Model:
        if self.classifies and not self.on_own_graph:
            raise KGError(f"{self.record.config.model} serves only the graph that it trained on. Drop --artifact.")
        if not self.knows_graph:
            raise self._no_vectors()
        config = self.record.config
        model = Model(
            apply(config, {"text.encoder": str(self.path / "encoder")}) if self.reads_text else config, self.graph
        )
        weights = self.weights()
        if not (self.on_own_graph or self.reads_text):
            weights |= {name: weights[name][self.own_rows[table.kind]] for name, table in tables_of(model).items()}
        try:
            model.load_state_dict(weights, assign=not self.reads_text)  # a large table is not held twice
        except RuntimeError:
            raise KGError(f"the weights in {self.path} do not fit its run.json. Copy the run again.") from None
        model.backbone.memo = {name: tensor for name, tensor in self._vectors.items() if name != "entities"}
        return model.to(self.device).eval()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model, self._vectors.get("entities"))

    @cached_property
    def _vectors(self) -> Weights:
        if not (self.on_own_graph and self.record.finished and self.reads_text):
            return {}
        stored = load_tensors(checked(self.path, self.record, VECTORS))[0]
        return {name: tensor.to(self.device) for name, tensor in stored.items()}

    def weights(self) -> Weights:
        if self.record.finished:
            return load_tensors(checked(self.path, self.record, WEIGHTS))[0]
        saved = [self.path / f"checkpoints/{phase.name}-best.safetensors" for phase in phases_of(self.record.config)]
        if not (saved := [path for path in saved if path.exists()]):
            raise KGError(f"{self.path} has no validated checkpoint yet. Finish it with `kgtrain run --resume`.")
        log.warning("%s is not finished; using %s.", self.path, saved[-1].name)
        return load_tensors(saved[-1])[0]

    def _no_vectors(self) -> KGError:
        kind = "entities" if (self.own_rows["entities"] < 0).any() else "relations"
        new = self.own_rows[kind][:: 1 if kind == "entities" else 2] < 0
        return KGError(
            f"{self.artifact.path} has {new.sum():,} {kind} that {self.record.config.model} has no vector for, such as "
            f"{getattr(self.artifact, kind).ids[new.argmax()]!r}. Train on that artifact, or use a text model such as "
            "raa-kgc."
        )
