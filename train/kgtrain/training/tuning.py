"""`tune`: an Optuna search on validation, within a time budget, that ends in a recipe."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, publish
from kgcore.errors import Diverged, KGError
from kgtrain.backbones import family_of
from kgtrain.fetching import open_artifact
from kgtrain.graph import Graph
from kgtrain.hardware import choose_device
from kgtrain.planning.asked import asked_for
from kgtrain.planning.resolve import resolve
from kgtrain.runs.history import Validation
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import Overrides, apply, flatten
from kgtrain.training.search import trial_score
from kgtrain.training.teachers import needs_teacher

log = logging.getLogger("kgcomplete")


class Tuned(NamedTuple):
    recipe: Path
    settings: Overrides
    score: float  # on validation, of the bare model
    default_score: float
    trials: int


class _OutOfTime(Exception):
    pass


def tune(
    artifact: str | Path | Artifact,
    out: str | Path = "tuned.toml",
    *,
    minutes: float = 30.0,
    trials: int | None = None,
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
    resume: bool = False,
) -> Tuned:
    """Search the settings that are not given, and write the best as the TOML recipe `out`.

    The first trial is the defaults. `trials` counts those of earlier calls too; `minutes` is for this one.
    """
    deadline, path = time.monotonic() + 60 * minutes, Path(out)
    study_file = path.with_suffix(".study.jsonl")
    if path.suffix != ".toml" or not minutes > 0 or (trials is not None and trials < 1):
        raise KGError("--out must end in .toml, and --minutes and --trials must be above 0.")
    if (path.exists() or study_file.exists()) and not (resume and study_file.exists()):
        way_out = "Add --resume to go on with its search, or choose" if study_file.exists() else "Choose"
        raise KGError(
            f"{path if path.exists() else study_file} already exists, and was left alone. {way_out} another --out."
        )
    graph, place = Graph(open_artifact(artifact)), choose_device(device)
    asked = asked_for(
        recipe, settings, model=model, raa=raa, saca=saca, encoder=encoder, epochs=epochs, dim=dim, seed=seed
    )
    start = resolve(asked, graph, place.type == "cuda")
    if family_of(start) != "graph" and not graph.held_out("valid").size:
        raise KGError(f"{graph.artifact.path} has no validation triples to tune on. Build it with some.")
    if needs_teacher(start):
        raise KGError(f"every trial of {start.model} would need a teacher. Tune --model simkgc, and reuse its recipe.")
    if not (space := {key: values for key, values in _space(start).items() if key not in asked}):
        raise KGError("every setting that tune searches is already fixed. Drop --recipe, or some --set.")

    def objective(trial: optuna.Trial) -> float:
        chosen = {key: _suggest(trial, key, values) for key, values in space.items()}

        def watch(phase: str, history: list[Validation]) -> None:
            if time.monotonic() > deadline:
                raise _OutOfTime
            if history and (score := history[-1].valid_mrr) is not None and phase in ("train", "warm-up"):
                trial.report(score, history[-1].epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned

        try:
            score = trial_score(resolve(asked | chosen, graph, place.type == "cuda"), graph, place, watch)
        except Diverged:
            raise optuna.TrialPruned from None
        log.info("Trial %d: %.4f with %s", trial.number, score, ", ".join(f"{k}={v:g}" for k, v in chosen.items()))
        return score

    with exclusive(path.resolve()):
        study = _open_study(study_file, [graph.artifact.manifest.fingerprint, flatten(start), [*space]], start.seed)
        if not _ended(study):
            study.enqueue_trial({key: flatten(start)[key] for key in space})
        try:
            while time.monotonic() < deadline and (trials is None or len(_ended(study)) < trials):
                study.optimize(objective, n_trials=1)
                _write_recipe(path, study, asked)
        except _OutOfTime:
            pass
        if not _ended(study):
            raise KGError(
                f"no trial ended within {minutes:g} minutes. Raise --minutes and add --resume, or lower --epochs."
            )
        best = _write_recipe(path, study, asked)
    return Tuned(path, best, study.best_value, _ended(study)[0].value or 0.0, len(_ended(study)))


def _space(config: Config) -> dict[str, list[float] | tuple[float, float]]:
    """A list holds choices, and a pair the ends of a logarithmic range. The defaults always lie within."""
    family, now = family_of(config), flatten(config)

    def around(key: str, factor: float) -> dict[str, tuple[float, float]]:
        return {key: (now[key] / factor, now[key] * factor)}

    def among(key: str, *values: float) -> dict[str, list[float]]:
        return {key: sorted({*values, now[key]})}

    space: dict[str, Any] = {**around("train.rate", 5)}
    if family != "graph":
        space |= among("train.batch", max(config.train.batch // 2, 1), 2 * config.train.batch)
    if family == "bilinear":
        space |= among("dura.weight" if config.dura.weight else "n3.weight", 0.003, 0.01, 0.02, 0.05, 0.1, 0.2)
        space |= among("relation_prediction.weight", 0, 0.25, 1, 4) | among("train.group", 1, 4, 8)
    elif family == "distance":
        space |= among("loss.margin", 3, 4, 6, 9, 12, 18) | among("n3.weight", 0, 0.01, 0.1)
        space |= among("loss.temperature", 0.5, 1, 2) if config.loss.kind == "adversarial" else {}
    elif family == "text":
        space |= among("text.margin", 0, 0.02, 0.05) | around("text.temperature", 2)
    else:
        space |= among("classifier.penalty", 0, 5e-5, 5e-4, 5e-3)
    space |= around("saca.strength", 16) if config.saca.enabled else {}
    return space | (around("raa.weight", 10) if config.raa.enabled else {})


def _suggest(trial: optuna.Trial, key: str, values: list[float] | tuple[float, float]) -> Any:
    if isinstance(values, list):
        return trial.suggest_categorical(key, values)
    return trial.suggest_float(key, *values, log=True)


def _open_study(path: Path, subject: list[Any], seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    Path(f"{path}.lock").unlink(missing_ok=True)  # left by a kill; our own lock keeps other writers out
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
    study = optuna.create_study(
        storage=storage,
        study_name="kgcomplete",
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        load_if_exists=True,
    )
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32, n_startup_trials=6)
    stated = json.dumps(subject, sort_keys=True)
    if study.user_attrs.get("subject", stated) != stated:
        raise KGError(f"{path} is a search on another artifact, or with other settings. Use those, or another --out.")
    study.set_user_attr("subject", stated)
    return study


def _ended(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    return study.get_trials(states=[optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED])


def _write_recipe(path: Path, study: optuna.Study, asked: Overrides) -> Overrides:
    if not study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        raise KGError("training diverges with the starting settings. Lower them with --set train.rate=VALUE.")
    chosen = asked | study.best_params | {"search": False}
    best = {
        key: value for key, value in flatten(apply(Config(), chosen)).items() if key in chosen and value is not None
    }
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in sorted(best.items())]
    with publish(path) as draft:
        draft.write_text(
            f"# The best of {len(_ended(study))} trials: {study.best_value:.4f} on validation.\n{''.join(lines)}",
            "utf-8",
        )
    return best
