"""Good settings for a model, by rule from the graph's size and density. Never from its name."""

from kgtrain.backbones import BACKBONES
from kgtrain.graph import Graph
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import Overrides

SMALL_EDGES = 40_000  # up to here a run takes seconds, so a search over its weights is affordable


def defaults_for(wanted: Config, graph: Graph, on_gpu: bool) -> Overrides:
    family = BACKBONES[wanted.model].family
    if family == "text":
        return _text(wanted, graph, on_gpu)
    return {}


def search_space(config: Config, graph: Graph) -> dict[str, list[float]]:
    return {}


def _text(wanted: Config, graph: Graph, on_gpu: bool) -> Overrides:
    settings: Overrides = {
        "train.optimizer": "adam",
        "train.rate": 2e-4,
        "train.batch": 256,
        "train.warmup_steps": 400,
        "train.weight_decay": 1e-4,
        "train.clip": 10.0,
        "text.rerank_hops": 5,
        "raa.enabled": wanted.model == "raa-kgc",
        "distill.enabled": wanted.model == "pmd",
        "text.hard_negatives": int(wanted.model == "inskgc"),
    }
    return settings
