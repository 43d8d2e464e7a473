"""Giving a run its rankers: fitted on its validation triples, or else borrowed."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from kgtrain.graph import Graph
from kgtrain.ranker.fitting import FEWEST_TRIPLES, fit, links_are_held_out
from kgtrain.ranker.ranker import Header, evidence_for, save_ranker
from kgtrain.ranker.shortlist import Judge, Popularity
from kgtrain.runs.record import (
    RankerName,
    RankerReport,
    checked,
    read_run_record,
)
from kgtrain.scorer import Scorer
from kgtrain.settings.config import Config

log = logging.getLogger("kgcomplete")


MOST_QUERIES_FOR_NEW_ENTITIES = 4000  # that ranker is seldom used, so it must not cost much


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


def borrow_rankers(folder: Path, recipe: Path, config: Config) -> dict[RankerName, RankerReport]:
    """A ranker knows no entity, so with nothing to fit on, that of a run of the same model serves."""
    earlier = read_run_record(recipe)
    if earlier.members or earlier.config.model != config.model:
        return {}
    for name in filter(earlier.has, earlier.rankers):
        shutil.copyfile(checked(recipe, earlier, f"{name}.safetensors"), folder / f"{name}.safetensors")
        log.info("Using the %s of %s", name, recipe)
    return earlier.rankers
