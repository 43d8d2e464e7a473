"""A run on disk: its record, its weights, and its own copy of the artifact."""

import logging
import shutil
from functools import cached_property
from pathlib import Path

import msgspec
import torch

from kgcore.artifact import Artifact
from kgcore.atomic import publish
from kgcore.errors import KGError
from kgcore.manifest import MANIFEST, encode_record, read_record
from kgtrain.backbones import BACKBONES
from kgtrain.backbones.structural import tables_of
from kgtrain.graph import Graph
from kgtrain.hardware import choose_device
from kgtrain.model import Model
from kgtrain.scorer import Scorer
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import apply
from kgtrain.text.pretrained import save_without_weights
from kgtrain.training.checkpoints import Weights, load_tensors, save_tensors
from kgtrain.training.phases import Outcome, phases_of

log = logging.getLogger("kgcomplete")

FORMAT_VERSION = 1
RECORD, WEIGHTS, VECTORS, HISTORY = "run.json", "model.safetensors", "vectors.safetensors", "metrics.jsonl"


class Record(msgspec.Struct, kw_only=True, tag="kgcomplete-run", tag_field="format"):
    version: int = FORMAT_VERSION
    artifact: str  # its fingerprint
    config: Config
    choices: dict[str, float]  # settings that validation chose, before training or after it
    finished: bool = False
    valid_mrr: float | None = None


def read_run_record(folder: Path) -> Record:
    return read_record(folder / RECORD, Record, FORMAT_VERSION, "a run", "Make one with `kgtrain run`.")


def create_run(folder: Path, record: Record, artifact: Artifact) -> None:
    with publish(folder) as draft:
        (draft / "artifact").mkdir(parents=True)
        for name in [MANIFEST, *(part.path for part in artifact.manifest.parts())]:
            shutil.copyfile(artifact.path / name, draft / "artifact" / name)
        if BACKBONES[record.config.model].family == "text":
            save_without_weights(record.config.text.encoder, draft / "encoder")
        (draft / RECORD).write_bytes(encode_record(record))


def finish_run(folder: Path, record: Record, model: Model, outcome: Outcome) -> None:
    save_tensors(folder / WEIGHTS, model.state_dict())
    if model.backbone.family == "text":  # encoding every entity would be most of a prediction's time
        save_tensors(folder / VECTORS, {"entities": Scorer(model).entities})
    with publish(folder / HISTORY) as draft:
        draft.write_bytes(msgspec.json.Encoder().encode_lines(outcome.history))
    record.finished, record.valid_mrr, record.choices = True, outcome.valid_mrr, record.choices | outcome.choices
    with publish(folder / RECORD) as draft:
        draft.write_bytes(encode_record(record))
    for best in folder.glob("checkpoints/*-best.safetensors"):
        best.unlink()


class Run:
    """A trained model, ready to answer. With `artifact`, it is applied to that graph instead of its own."""

    def __init__(self, path: str | Path, artifact: str | Path | None = None, device: str | None = None) -> None:
        self.path, self.device = Path(path), choose_device(device)
        self.record = read_run_record(self.path)
        self.trained_on = Artifact(self.path / "artifact")
        if self.trained_on.manifest.fingerprint != self.record.artifact:
            raise KGError(
                f"{self.trained_on.path} is not the artifact that this run was trained on. Copy the run again."
            )
        self.artifact = self.trained_on if artifact is None else Artifact(artifact)
        self.artifact.check_digests()

    @property
    def on_own_graph(self) -> bool:
        return self.artifact.manifest.fingerprint == self.record.artifact

    @cached_property
    def model(self) -> Model:
        config, text = self.record.config, BACKBONES[self.record.config.model].family == "text"
        model = Model(
            apply(config, {"text.encoder": str(self.path / "encoder")}) if text else config, Graph(self.artifact)
        )
        weights = self._weights()
        model.load_state_dict(weights if self.on_own_graph or text else self._matched_by_id(model, weights))
        return model.to(self.device).eval()

    @cached_property
    def scorer(self) -> Scorer:
        cached = self.on_own_graph and self.record.finished and (self.path / VECTORS).exists()
        return Scorer(self.model, load_tensors(self.path / VECTORS)[0]["entities"].to(self.device) if cached else None)

    def _weights(self) -> Weights:
        if self.record.finished:
            return load_tensors(self.path / WEIGHTS)[0]
        saved = [self.path / f"checkpoints/{phase.name}-best.safetensors" for phase in phases_of(self.record.config)]
        if not (saved := [path for path in saved if path.exists()]):
            raise KGError(f"{self.path} has no validated checkpoint yet. Finish it with `kgtrain run --resume`.")
        log.warning("%s is not finished; using %s.", self.path, saved[-1].name)
        return load_tensors(saved[-1])[0]

    def _matched_by_id(self, model: Model, weights: Weights) -> Weights:
        rows = {}
        for kind in ("entities", "relations"):
            ids = getattr(self.artifact, kind).ids
            found = getattr(self.trained_on, kind).rows_of_ids(ids)
            if (new := found < 0).any():
                raise KGError(
                    f"{self.artifact.path} has {new.sum():,} {kind} that {model.config.model} has no vector for, "
                    f"such as {ids[new.argmax()]!r}. Train on that artifact, or use a text model such as raa-kgc."
                )
            rows[kind] = torch.from_numpy(found if kind == "entities" else (2 * found[:, None] + [0, 1]).ravel())
        tables = tables_of(model)
        return {name: weight[rows[tables[name].kind]] if name in tables else weight for name, weight in weights.items()}


def open_run(run: "str | Path | Run", artifact: str | Path | None, device: str | None) -> Run:
    """An open run is reused, so that a program loads its model once."""
    if not isinstance(run, Run):
        return Run(run, artifact, device)
    if artifact is None and device is None:
        return run
    return Run(run.path, artifact or run.artifact.path, device or str(run.device))
