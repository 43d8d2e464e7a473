"""What a classifier is asked: its accuracy, and the classes of entities."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from kgcore.errors import KGError, check_count
from kgcore.ragged import Array
from kgcore.schema import Split
from kgtrain.answers.restriction import Candidates, allowed_entities
from kgtrain.backbones.rgcn import RGCN
from kgtrain.runs.run import Run, open_run


def classify(
    run: str | Path | Run,
    entity: str | None = None,
    *,
    k: int | None = None,
    types: Sequence[str] = (),
    candidates: Candidates | None = None,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> pa.Table:
    """The likeliest `k` classes of one entity (default: ten), or else of each without a label (default: one).

    `types` and `candidates` choose which entities, labelled or not. E-R-GCN adds its uncertainty, from 0 to 1.
    """
    opened = open_run(run, artifact, device)
    if not opened.classifies:
        raise KGError(f"{opened.record.config.model} predicts facts, so give --relation. Only rgcn and ergcn classify.")
    check_count(k)
    entities = opened.artifact.entities
    if entity is not None:
        ids = np.array([entities.find(entity)])
    elif (allowed := allowed_entities(opened.artifact, types, candidates)) is not None:
        ids = np.flatnonzero(allowed)
    else:
        ids = np.setdiff1d(np.arange(len(entities)), opened.artifact.column("labels", "entity"))
    backbone, logits = _logits(opened, ids)
    probabilities, uncertainty = backbone.beliefs(logits)
    scores, labels = logits.topk(min(k or (1 if entity is None else 10), backbone.classes))
    rows = ids.repeat(labels.shape[1])
    columns = {
        "entity": entities.table["id"].take(rows),
        "name": entities.table["name"].take(rows),
        "class": opened.artifact.text("classes")["id"].take(labels.flatten().numpy()),
        "score": scores.flatten().double().numpy(),
        "probability": probabilities.gather(1, labels).flatten().double().numpy(),
    }
    if uncertainty is not None:
        columns["uncertainty"] = uncertainty.double().numpy().repeat(labels.shape[1])
    return pa.table(columns)


def guesses(run: Run, split: Split) -> tuple[Array, Array]:
    """The true and the predicted class of each labelled entity of a split."""
    backbone = run.scorer.backbone
    assert isinstance(backbone, RGCN)
    ids, labels = backbone.labelled(split)
    if not len(ids):
        raise KGError(f"{run.artifact.path} has no {split} labels. Build it with some, or change --split.")
    return labels, _logits(run, ids)[1].argmax(1).numpy()


def evaluate_classes(run: Run, split: Split) -> dict[str, Any]:
    true, guessed = guesses(run, split)
    sizes = np.bincount(np.append(true, guessed))
    f1 = 2 * np.bincount(true, true == guessed, len(sizes))[sizes > 0] / sizes[sizes > 0]
    found = {"accuracy": float((true == guessed).mean()), "macro_f1": float(f1.mean())}
    return {"split": split, "queries": len(true), **found, "model": found}


@torch.no_grad()
def _logits(run: Run, ids: Array) -> tuple[RGCN, torch.Tensor]:
    backbone = run.scorer.backbone
    assert isinstance(backbone, RGCN)
    return backbone, backbone.class_logits(run.scorer.entities, ids).cpu()
