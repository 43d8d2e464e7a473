"""Making a run's folder, and finishing it."""

import shutil
from pathlib import Path

from kgcore.atomic import publish
from kgtrain.model import Model
from kgtrain.runs.checkpoints import START, Checkpoints, Position
from kgtrain.runs.rankers import borrow_rankers, can_fit_ranker, fit_rankers
from kgtrain.runs.record import VECTORS, WEIGHTS, Record, write_record, write_seen
from kgtrain.scorer import Scorer
from kgtrain.tensor_files import Weights, save_tensors
from kgtrain.text.pretrained import save_without_weights


def create_run(folder: Path, record: Record, model: Model, start: Weights | None) -> None:
    """`start` is the state that a warm start inherits."""
    with publish(folder) as draft:
        model.graph.artifact.copy_to(draft / "artifact")
        write_seen(draft, model.graph.seen)
        if start is not None:
            Checkpoints(draft / "checkpoints").write(START, start, Position())
        if model.backbone.family == "text":
            save_without_weights(model.config.text.encoder, draft / "encoder")
        write_record(draft, record)


def finish_run(folder: Path, record: Record, model: Model, recipe: Path | None) -> None:
    """`recipe` is the earlier run whose settings this one took, if any."""
    save_tensors(folder / WEIGHTS, model.state_dict())
    scorer = Scorer(model)
    if model.backbone.family == "text":  # encoding every entity would be most of a prediction's time
        save_tensors(folder / VECTORS, {"entities": scorer.entities, **model.backbone.memo})
    wanted = record.config.ranker.enabled and model.backbone.family != "graph"
    if wanted and can_fit_ranker(model.graph):
        record.rankers = fit_rankers(folder, [scorer], record.config)
    elif wanted and recipe is not None:
        record.rankers = borrow_rankers(folder, recipe, record.config)
    record.finished = True
    write_record(folder, record)


def tidy(folder: Path) -> None:
    """Remove what a finished run no longer needs, and what a killed one left."""
    for spare in [*folder.glob("checkpoints/*-best.safetensors"), *folder.glob(f"checkpoints/{START}.safetensors")]:
        spare.unlink()
    for draft in [*folder.glob(".*.draft-*"), *folder.glob("checkpoints/.*.draft-*")]:
        shutil.rmtree(draft)
