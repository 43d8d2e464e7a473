"""Carrying out a run in its folder: afresh or from a checkpoint, after any teacher that it needs."""

import logging
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, is_vacant
from kgcore.errors import KGError
from kgtrain import team
from kgtrain.backbones import family_of
from kgtrain.graph import Graph
from kgtrain.hardware import uses_bfloat16
from kgtrain.model import Model
from kgtrain.planning.defaults import search_space
from kgtrain.runs.checkpoints import START, Checkpoints
from kgtrain.runs.record import RECORD, Record, read_run_record, read_seen
from kgtrain.runs.run import Run
from kgtrain.runs.writing import create_run, finish_run, tidy
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import Overrides, apply, flatten
from kgtrain.training.journal import Journal
from kgtrain.training.phases import train
from kgtrain.training.search import search
from kgtrain.training.teachers import attach, needs_teacher, teacher_config
from kgtrain.training.warm_start import already_learned, inherited_state

log = logging.getLogger("kgcomplete")

FREE_TO_CHANGE = {"text.memory"}  # on resuming: these do not change the result


@dataclass(frozen=True)
class Job:
    folder: Path
    config: Config
    asked: Overrides
    graph: Graph
    device: torch.device
    resume: bool
    tensorboard: bool
    compile: bool
    recipe_run: Path | None
    init: Run | None  # applied to this graph


def own_encoder(init: Run | None, asked: Overrides) -> Overrides:
    """A warm start brings every weight, so the encoder that it began from need not be on this machine."""
    same = init and init.reads_text and asked.get("text.encoder") == init.record.config.text.encoder
    return {"text.encoder": str(init.path / "encoder")} if init and same else {}


def carry_out(job: Job) -> None:
    folder, graph = job.folder, job.graph
    with exclusive(folder.resolve()) if team.leads() else nullcontext():
        fresh = is_vacant(folder)
        if fresh:
            graph.seen = already_learned(job.init) if job.init else graph.seen
            space = {key: values for key, values in search_space(job.config, graph).items() if key not in job.asked}
            choices = search(job.config, graph, space, job.device)
            config = apply(job.config, choices)
            record = Record(artifact=graph.artifact.manifest.fingerprint, config=config, choices=choices)
        elif job.resume:
            record = _record_to_resume(folder, job.asked, graph.artifact)
            graph.seen = read_seen(folder, record)
        else:
            way_out = "Add --resume to go on with it, or choose" if (folder / RECORD).exists() else "Choose"
            raise KGError(f"{folder} already exists, and was left alone. {way_out} another --out.")
        team.anyone()  # every rank has looked at the folder before the leader writes to it
        if not record.finished:
            _train(job, record, fresh)
        if team.leads():
            tidy(folder)
        team.anyone()


def _record_to_resume(folder: Path, asked: Overrides, artifact: Artifact) -> Record:
    record = read_run_record(folder)
    if record.artifact != artifact.manifest.fingerprint:
        raise KGError(
            f"{folder} was trained on another artifact than {artifact.path}. Resume from {folder / 'artifact'}, "
            f"or start a new run with --init {folder}."
        )
    before, config = flatten(record.config), apply(record.config, asked)
    for key, value in flatten(config).items():
        if value != before[key] and key not in FREE_TO_CHANGE:
            raise KGError(f"{folder} was started with {key}={before[key]}, not {value}. Drop that, or start a new run.")
    record.config = config
    return record


def _train(job: Job, record: Record, fresh: bool) -> None:
    folder, config, graph = job.folder, record.config, job.graph
    if fresh:
        config = apply(config, own_encoder(job.init, job.asked))
    elif family_of(config) == "text" and _has_weights(folder):
        config = apply(config, {"text.encoder": str(folder / "encoder")})
    model = Model(config, graph)  # before the folder exists, so that a bad encoder leaves nothing behind
    if fresh and team.leads():
        create_run(folder, record, model, inherited_state(model, job.init) if job.init else None)
    team.anyone()
    teacher = None
    if needs_teacher(config):
        if config.text.teacher is None:
            lesson = replace(job, folder=folder / "teacher", config=teacher_config(record.config), asked={}, init=None)
            carry_out(replace(lesson, resume=True, recipe_run=None))
        teacher = Run(config.text.teacher or folder / "teacher", graph.artifact, str(job.device)).scorer
    attach(model.to(job.device), teacher)
    if job.compile:
        model.compile_step()
    _announce(model, job)
    with closing(Journal(folder, job.tensorboard)) as journal:
        outcome = train(model, Checkpoints(folder / "checkpoints"), journal)
    team.anyone()
    if team.leads():
        record.valid_mrr, record.choices = outcome.valid_mrr, record.choices | outcome.choices
        finish_run(folder, record, model, job.recipe_run)


def _has_weights(folder: Path) -> bool:
    """Whether training will go on from a checkpoint, and so needs no pretrained weights."""
    return any([*folder.glob("checkpoints/*-last.safetensors"), *folder.glob(f"checkpoints/{START}.safetensors")])


def _announce(model: Model, job: Job) -> None:
    config, artifact, family = model.config, job.graph.artifact, model.backbone.family
    terms = "".join(f" + {name}" for name in model.terms)
    size = {"text": "", "graph": f" with {config.dim} units"}.get(family, f" of {config.dim} dimensions")
    loss = "" if family in ("text", "graph") else f" by {config.loss.kind} loss"
    precision = "bfloat16" if uses_bfloat16(job.device, config.train.precision) else "float32"
    where = f"{job.device} in {precision}" + f" with {team.size()} ranks" * (team.size() > 1)
    what = f"{config.model}{size}{terms}{loss}"
    log.info("Training %s for %d epochs on %s, into %s", what, config.train.epochs, where, job.folder)
    if family != "graph" and not job.graph.held_out("valid").size:
        log.warning("There are no validation triples, so nothing is tuned and the last epoch is kept.")
    table = artifact.entities.table
    described = table["description"].null_count < table.num_rows
    if family == "text" and not described and table["name"].equals(table["id"]):
        log.warning(
            "No entity has a name or description, so the encoder reads their ids. Build with --entities to add text."
        )
    if described and not job.asked and family == "bilinear":
        log.info("The entities have descriptions. A run of --model frozen, fused with this one, often does better.")
