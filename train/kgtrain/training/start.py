"""`run`: settle the settings and the folder, then train."""

import logging
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch

from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, is_vacant
from kgcore.errors import KGError
from kgtrain import team
from kgtrain.backbones import BACKBONES
from kgtrain.fetching import open_artifact
from kgtrain.graph import Graph
from kgtrain.hardware import choose_device, is_out_of_memory, uses_bfloat16
from kgtrain.model import Model
from kgtrain.runs.record import RECORD, Record, read_run_record, read_seen
from kgtrain.runs.run import Run
from kgtrain.runs.writing import create_run, finish_run, tidy
from kgtrain.settings.asked import asked_for, earlier_run
from kgtrain.settings.config import Config
from kgtrain.settings.defaults import search_space
from kgtrain.settings.overrides import Overrides, apply, flatten
from kgtrain.settings.resolve import resolve
from kgtrain.training.checkpoints import START, Checkpoints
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
    recipe_run: Path | None
    init: Run | None  # applied to this graph


def run(
    artifact: str | Path | Artifact,
    *,
    model: str | None = None,
    raa: bool | None = None,
    saca: bool | None = None,
    encoder: str | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    dim: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    init: str | Path | None = None,
    tensorboard: bool = False,
) -> Run:
    """Train a model. The named options win over `settings`, those over the `recipe`, and that over the defaults.

    `artifact` is a folder, or STORE/NAME. `init` is an earlier run to start from; it is also the default recipe.
    """
    recipe = init if recipe is None else recipe
    place, graph = choose_device(device), Graph(open_artifact(artifact))
    team.join(place)
    earlier = None if init is None else Run(init, graph.artifact, "cpu")
    asked = asked_for(
        recipe, settings, model=model, raa=raa, saca=saca, encoder=encoder, epochs=epochs, dim=dim, seed=seed
    )
    resuming = resume and out is not None and Path(out, RECORD).exists()
    if resuming:
        config = read_run_record(Path(str(out))).config
    else:
        config = resolve(asked | (local := _own_encoder(earlier, asked)), graph, place.type == "cuda")
        config = apply(config, {key: asked[key] for key in local})
    folder = Path(out) if out is not None else _default_folder(graph.artifact, config, resume)
    try:
        _carry_out(Job(folder, config, asked, graph, place, resume, tensorboard, earlier_run(recipe), earlier))
    except KeyboardInterrupt:
        if (folder / RECORD).exists():
            log.warning("Stopped. To go on, add: --out %s --resume", folder)
        raise
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        text = BACKBONES[config.model].family == "text"
        way_out = (
            "--set text.memory=GIB, or text.max_tokens" if text else "--dim or train.batch, or set loss.kind=sampled"
        )
        raise KGError(f"out of memory on {place}. Checkpoints are kept. Lower {way_out}.") from None
    return Run(folder, device=device)


def _own_encoder(init: Run | None, asked: Overrides) -> Overrides:
    """A warm start brings every weight, so the encoder that it began from need not be on this machine."""
    same = init and init.reads_text and asked.get("text.encoder") == init.record.config.text.encoder
    return {"text.encoder": str(init.path / "encoder")} if init and same else {}


def _default_folder(artifact: Artifact, config: Config, resume: bool) -> Path:
    """The first free name, or the last used one to resume."""
    terms = "-saca" * config.saca.enabled + "-raa" * (config.raa.enabled and config.model != "raa-kgc")
    name = f"{artifact.path.resolve().name}-{config.model}{terms}"

    def numbered(number: int) -> Path:
        return Path("runs", name if number < 2 else f"{name}-{number}")

    return numbered(next(number for number in count(1) if not numbered(number).exists()) - resume)


def _carry_out(job: Job) -> None:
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
        config = apply(config, _own_encoder(job.init, job.asked))
    elif BACKBONES[config.model].family == "text" and _has_weights(folder):
        config = apply(config, {"text.encoder": str(folder / "encoder")})
    model = Model(config, graph)  # before the folder exists, so that a bad encoder leaves nothing behind
    if fresh and team.leads():
        create_run(folder, record, model, inherited_state(model, job.init) if job.init else None)
    team.anyone()
    teacher = None
    if needs_teacher(config):
        if config.text.teacher is None:
            lesson = replace(job, folder=folder / "teacher", config=teacher_config(record.config), asked={}, init=None)
            _carry_out(replace(lesson, resume=True, recipe_run=None))
        teacher = Run(config.text.teacher or folder / "teacher", graph.artifact, str(job.device)).scorer
    attach(model.to(job.device), teacher)
    _announce(model, job)
    with closing(Journal(folder, job.tensorboard)) as journal:
        outcome = train(model, Checkpoints(folder / "checkpoints"), journal)
    team.anyone()
    if team.leads():
        finish_run(folder, record, model, outcome, job.recipe_run)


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
    log.info(
        "Training %s%s%s%s for %d epochs on %s, into %s",
        config.model,
        size,
        terms,
        loss,
        config.train.epochs,
        where,
        job.folder,
    )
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
