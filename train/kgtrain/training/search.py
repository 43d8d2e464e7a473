"""A short search on validation, for the weights that no rule gets right."""

import logging
from collections.abc import Mapping, Sequence

import torch

from kgtrain.backbones import family_of
from kgtrain.graph import Graph
from kgtrain.model import Model
from kgtrain.runs.checkpoints import Checkpoints
from kgtrain.settings.config import FOLDS, Config
from kgtrain.settings.overrides import Overrides, apply, flatten
from kgtrain.training.loop import Watcher
from kgtrain.training.phases import train
from kgtrain.training.teachers import attach

log = logging.getLogger("kgcomplete")

TRIAL_DIM = 128


def trial_score(config: Config, graph: Graph, device: torch.device, watch: Watcher = lambda *_: None) -> float:
    """On validation. A classifier with no validation labels is cross-validated on its training labels."""
    configs = [config]
    if family_of(config) == "graph" and not (graph.artifact.column("labels", "split") == 1).any():
        # Judged at the last epoch alone, as the run itself will be.
        last = {"train.validations": 1, "saca.gamma": 0.5 if config.saca.gamma is None else config.saca.gamma}
        configs = [apply(config, {"classifier.fold": fold, **last}) for fold in range(FOLDS)]
    scores = []
    for each in configs:
        attach(model := Model(each, graph).to(device), None)
        scores.append(train(model, Checkpoints(), watch).valid_mrr or 0.0)
    return sum(scores) / len(scores)


def search(config: Config, graph: Graph, space: Mapping[str, Sequence[float]], device: torch.device) -> Overrides:
    """For each key in turn, walk along its ordered values from the present one for as long as the MRR rises."""
    chosen = {key: flatten(config)[key] for key in space}
    tried: dict[tuple[tuple[str, float], ...], float] = {}

    def mrr(key: str, value: float) -> float:
        # The backbone is tuned bare, so a term never changes what lies under it. One order stands for both.
        trial = {"saca.order": "high" if config.saca.order == "high" else "first", "train.validations": 2}
        trial["dim"] = min(config.dim, TRIAL_DIM)
        settings = chosen | {key: value}
        for term in ("saca", "raa"):
            if getattr(config, term).enabled and not key.startswith(term):
                trial[f"{term}.enabled"] = False
                settings = {name: setting for name, setting in settings.items() if not name.startswith(term)}
        if (name := tuple(settings.items())) not in tried:
            tried[name] = trial_score(apply(config, settings | trial), graph, device)
            log.info("Trial of %s: %.4f on validation", ", ".join(f"{k}={v:g}" for k, v in name), tried[name])
        return tried[name]

    for key, values in space.items():
        values = sorted({*values, chosen[key]})
        start = at = values.index(chosen[key])
        for direction in (1, -1):
            while 0 <= at + direction < len(values) and mrr(key, values[at]) < mrr(key, values[at + direction]):
                at += direction
            if at != start:
                break
        chosen[key] = values[at]
    return chosen
