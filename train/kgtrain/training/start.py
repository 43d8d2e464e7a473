"""`run`: settle the settings and the folder, then train."""

import logging
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import torch

from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, is_vacant
from kgcore.errors import KGError
from kgtrain.backbones import BACKBONES
from kgtrain.graph import Graph
from kgtrain.hardware import choose_device, is_out_of_memory, uses_bfloat16
from kgtrain.model import Model
from kgtrain.runs.record import RECORD, Record, read_run_record
from kgtrain.runs.run import Run
from kgtrain.runs.writing import create_run, finish_run
from kgtrain.settings.config import Config
from kgtrain.settings.defaults import search_space
from kgtrain.settings.overrides import Overrides, apply, flatten, read_recipe
from kgtrain.settings.resolve import resolve
from kgtrain.training.checkpoints import Checkpoints
from kgtrain.training.phases import train
from kgtrain.training.search import search
from kgtrain.training.teachers import attach, needs_teacher, teacher_config

log = logging.getLogger("kgcomplete")

FREE_TO_CHANGE = {"text.memory"}  # on resuming: these do not change the result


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
) -> Run:
    """Train a model. The named options win over `settings`, those over the `recipe`, and that over the defaults."""
    named: Overrides = {"model": model, "raa.enabled": raa, "saca.enabled": saca, "text.encoder": encoder}
    named |= {"train.epochs": epochs, "dim": dim, "seed": seed}
    earlier = Path(recipe) if recipe is not None and Path(recipe, RECORD).exists() else None
    asked = (
        _recipe(recipe, earlier)
        | flatten(settings or {})
        | {key: value for key, value in named.items() if value is not None}
    )
    graph = Graph(artifact if isinstance(artifact, Artifact) else Artifact(artifact))
    graph.artifact.verify()
    place = choose_device(device)
    resuming = resume and out is not None and Path(out, RECORD).exists()
    config = read_run_record(Path(str(out))).config if resuming else resolve(asked, graph, place.type == "cuda")
    folder = Path(out) if out is not None else _default_folder(graph.artifact, config, resume)
    try:
        _run_in(folder, config, asked, graph, place, resume, earlier)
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


def _recipe(recipe: str | Path | None, earlier: Path | None) -> Overrides:
    """An earlier run serves as a recipe too: its settings, with what its validation chose."""
    if earlier is None:
        return {} if recipe is None else read_recipe(recipe)
    record = read_run_record(earlier)
    return flatten(record.config) | record.choices


def _default_folder(artifact: Artifact, config: Config, resume: bool) -> Path:
    """The first free name, or the last used one to resume."""
    terms = "-saca" * config.saca.enabled + "-raa" * (config.raa.enabled and config.model != "raa-kgc")
    name = f"{artifact.path.resolve().name}-{config.model}{terms}"

    def numbered(number: int) -> Path:
        return Path("runs", name if number < 2 else f"{name}-{number}")

    return numbered(next(number for number in count(1) if not numbered(number).exists()) - resume)


def _run_in(
    folder: Path,
    config: Config,
    asked: Overrides,
    graph: Graph,
    device: torch.device,
    resume: bool,
    earlier: Path | None = None,
) -> None:
    with exclusive(folder.resolve()):
        if is_vacant(folder):
            space = {key: values for key, values in search_space(config, graph).items() if key not in asked}
            choices = search(config, graph, space, device)
            record = Record(
                artifact=graph.artifact.manifest.fingerprint, config=apply(config, choices), choices=choices
            )
        elif resume:
            record = _record_to_resume(folder, asked, graph.artifact)
        else:
            way_out = "Add --resume to go on with it, or choose" if (folder / RECORD).exists() else "Choose"
            raise KGError(f"{folder} already exists, and was left alone. {way_out} another --out.")
        if not record.finished:
            _train(folder, record, graph, device, earlier)


def _record_to_resume(folder: Path, asked: Overrides, artifact: Artifact) -> Record:
    record = read_run_record(folder)
    if record.artifact != artifact.manifest.fingerprint:
        raise KGError(
            f"{folder} was trained on another artifact than {artifact.path}. Resume from {folder / 'artifact'}."
        )
    before, config = flatten(record.config), apply(record.config, asked)
    for key, value in flatten(config).items():
        if value != before[key] and key not in FREE_TO_CHANGE:
            raise KGError(f"{folder} was started with {key}={before[key]}, not {value}. Drop that, or start a new run.")
    record.config = config
    return record


def _train(folder: Path, record: Record, graph: Graph, device: torch.device, earlier: Path | None) -> None:
    config = record.config
    model = Model(config, graph)  # before the folder exists, so that a bad encoder leaves nothing behind
    if is_vacant(folder):
        create_run(folder, record, graph.artifact)
    teacher = None
    if needs_teacher(config):
        if config.text.teacher is None:
            _run_in(folder / "teacher", teacher_config(config), {}, graph, device, resume=True)
        teacher = Run(config.text.teacher or folder / "teacher", graph.artifact.path, str(device)).scorer
    attach(model.to(device), teacher)

    precision = "bfloat16" if uses_bfloat16(device, config.train.precision) else "float32"
    terms = "".join(f" + {name}" for name in model.terms)
    log.info(
        "Training %s%s for %d epochs on %s in %s, into %s",
        config.model,
        terms,
        config.train.epochs,
        device,
        precision,
        folder,
    )
    if not graph.artifact.manifest.triples["valid"]:
        log.warning("There are no validation triples, so nothing is tuned and the last epoch is kept.")
    entities = graph.artifact.entities
    if (
        model.backbone.family == "text"
        and entities.names == entities.ids
        and entities.table["description"].null_count == len(entities)
    ):
        log.warning(
            "No entity has a name or description, so the encoder reads their ids. Build with --entities to add text."
        )
    finish_run(folder, record, model, train(model, Checkpoints(folder / "checkpoints")), earlier)
