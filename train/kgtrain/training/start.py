"""`run`: settle the settings and the folder, then train."""

import logging
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import torch

from kgcore.artifact import Artifact
from kgcore.errors import KGError
from kgtrain import team
from kgtrain.backbones import family_of
from kgtrain.fetching import open_artifact
from kgtrain.graph import Graph
from kgtrain.hardware import choose_device, is_out_of_memory
from kgtrain.planning.asked import asked_for, earlier_run
from kgtrain.planning.resolve import resolve
from kgtrain.runs.record import RECORD, read_run_record
from kgtrain.runs.run import Run
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import apply
from kgtrain.training.job import Job, carry_out, own_encoder

log = logging.getLogger("kgcomplete")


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
    compile: bool = False,
) -> Run:
    """Train a model. The named options win over `settings`, those over the `recipe`, and that over the defaults.

    `artifact` is a folder, or STORE/NAME. `init` is an earlier run to start from; it is also the default recipe.
    `compile` runs the step through torch.compile, which only a long run repays.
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
        config = resolve(asked | (local := own_encoder(earlier, asked)), graph, place.type == "cuda")
        config = apply(config, {key: asked[key] for key in local})
    folder = Path(out) if out is not None else _default_folder(graph.artifact, config, resume)
    try:
        carry_out(Job(folder, config, asked, graph, place, resume, tensorboard, compile, earlier_run(recipe), earlier))
    except KeyboardInterrupt:
        if (folder / RECORD).exists():
            log.warning("Stopped. To go on, add: --out %s --resume", folder)
        raise
    except (RuntimeError, MemoryError) as error:
        if compile and isinstance(error, torch._dynamo.exc.TorchDynamoException):
            cause = str(error).strip().splitlines()[0]
            raise KGError(f"torch.compile failed: {cause}. Drop --compile, and add --resume.") from None
        if not is_out_of_memory(error):
            raise
        text = family_of(config) == "text"
        way_out = (
            "--set text.memory=GIB, or text.max_tokens" if text else "--dim or train.batch, or set loss.kind=sampled"
        )
        raise KGError(f"out of memory on {place}. Checkpoints are kept. Lower {way_out}.") from None
    return Run(folder, device=device)


def _default_folder(artifact: Artifact, config: Config, resume: bool) -> Path:
    """The first free name, or the last used one to resume."""
    terms = "-saca" * config.saca.enabled + "-raa" * (config.raa.enabled and config.model != "raa-kgc")
    name = f"{artifact.path.resolve().name}-{config.model}{terms}"

    def numbered(number: int) -> Path:
        return Path("runs", name if number < 2 else f"{name}-{number}")

    return numbered(next(number for number in count(1) if not numbered(number).exists()) - resume)
