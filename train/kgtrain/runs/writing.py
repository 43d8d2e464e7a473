"""Making a run's folder, and finishing it."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from kgcore.atomic import publish
from kgtrain.graph import Graph
from kgtrain.model import Model
from kgtrain.ranker.fitting import FEWEST_TRIPLES, fit, links_are_held_out
from kgtrain.ranker.ranker import Header, evidence_for, save_ranker
from kgtrain.ranker.shortlist import Judge, Popularity
from kgtrain.runs.record import (
    VECTORS,
    WEIGHTS,
    RankerName,
    RankerReport,
    Record,
    checked,
    read_run_record,
    write_record,
    write_seen,
)
from kgtrain.scorer import Scorer
from kgtrain.settings.config import Config
from kgtrain.text.pretrained import save_without_weights
from kgtrain.training.checkpoints import START, Checkpoints, Position, Weights, save_tensors
from kgtrain.training.phases import Outcome

log = logging.getLogger("kgcomplete")

MOST_QUERIES_FOR_NEW_ENTITIES = 4000  # that ranker is seldom used, so it must not cost much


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


def finish_run(folder: Path, record: Record, model: Model, outcome: Outcome, recipe: Path | None) -> None:
    """`recipe` is the earlier run whose settings this one took, if any."""
    save_tensors(folder / WEIGHTS, model.state_dict())
    scorer = Scorer(model)
    if model.backbone.family == "text":  # encoding every entity would be most of a prediction's time
        save_tensors(folder / VECTORS, {"entities": scorer.entities, **model.backbone.memo})
    wanted = record.config.ranker.enabled and model.backbone.family != "graph"
    if wanted and can_fit_ranker(model.graph):
        record.rankers = fit_rankers(folder, [scorer], record.config)
    elif wanted and recipe is not None:
        record.rankers = _borrow_rankers(folder, recipe, record.config)
    record.finished, record.valid_mrr, record.choices = True, outcome.valid_mrr, record.choices | outcome.choices
    write_record(folder, record)


def tidy(folder: Path) -> None:
    """Remove what a finished run no longer needs, and what a killed one left."""
    for spare in [*folder.glob("checkpoints/*-best.safetensors"), *folder.glob(f"checkpoints/{START}.safetensors")]:
        spare.unlink()
    for draft in [*folder.glob(".*.draft-*"), *folder.glob("checkpoints/.*.draft-*")]:
        shutil.rmtree(draft)


def can_fit_ranker(graph: Graph) -> bool:
    return graph.held_out("valid").size >= FEWEST_TRIPLES and not graph.artifact.manifest.settings.inductive


def fit_rankers(folder: Path, scorers: Sequence[Scorer], config: Config) -> dict[RankerName, RankerReport]:
    graph, readers = scorers[0].graph, [scorer for scorer in scorers if scorer.backbone.family == "text"]
    if "paths" not in graph.artifact.manifest.tables:
        log.warning("%s was built before paths were measured. A rebuild gives better answers.", graph.artifact.path)
    header = Header(links_are_held_out(graph), bool(readers), graph.artifact.relations.ids)
    evidence, most = evidence_for(header, graph, graph.artifact), config.ranker.queries
    wanted: dict[RankerName, tuple[Sequence[Judge], int]] = {"ranker": (scorers, most)}
    if len(readers) < len(scorers):
        judges: Sequence[Judge] = readers or [Popularity(graph, scorers[0].backbone.device)]
        wanted["ranker-for-new-entities"] = judges, min(most, MOST_QUERIES_FOR_NEW_ENTITIES)

    log.info("Fitting the ranker on validation triples%s", "" if header.links else ", with direct links switched off")
    reports = {}
    for name, (judges, queries) in wanted.items():
        with torch.enable_grad():
            found = fit(evidence, judges, queries, config.seed)
        if found is not None:
            # For new entities there may be no model to fall back on.
            kept = found.mrr > found.bare_mrr or name == "ranker-for-new-entities"
            reports[name] = RankerReport(round(found.mrr, 6), round(found.bare_mrr, 6), header.links, kept)
            if kept:
                save_ranker(folder / f"{name}.safetensors", found.network, header)
    return reports


def _borrow_rankers(folder: Path, recipe: Path, config: Config) -> dict[RankerName, RankerReport]:
    """A ranker knows no entity, so with nothing to fit on, that of a run of the same model serves."""
    earlier = read_run_record(recipe)
    if earlier.members or earlier.config.model != config.model:
        return {}
    for name in filter(earlier.has, earlier.rankers):
        shutil.copyfile(checked(recipe, earlier, f"{name}.safetensors"), folder / f"{name}.safetensors")
        log.info("Using the %s of %s", name, recipe)
    return earlier.rankers
