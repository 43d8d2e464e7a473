"""From what the user asked for to a whole, checked config."""

from collections.abc import Mapping
from typing import Any

from kgcore.errors import KGError, unknown
from kgtrain.backbones import BACKBONES, family_of
from kgtrain.graph import Graph
from kgtrain.planning.defaults import defaults_for
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import apply, flatten
from kgtrain.terms import TERMS

# Settings that only some families read.
OWNERS = [
    (("dim",), "structural", ("bilinear", "distance", "graph")),
    (("loss.", "train.group"), "structural", ("bilinear", "distance")),
    (("text.", "raa.source"), "text", ("text",)),
    (("classifier.",), "classifying", ("graph",)),
]


def resolve(asked: Mapping[str, Any], graph: Graph, on_gpu: bool) -> Config:
    """The defaults for this model and graph, with the `asked` settings laid over them."""
    if graph.artifact.rows("labels"):
        asked = {"model": "rgcn", **asked}
    wanted = apply(Config(), asked)
    if wanted.model not in BACKBONES:
        raise unknown("model", wanted.model, BACKBONES)
    config = apply(Config(), defaults_for(wanted, graph, on_gpu) | dict(asked))
    _refuse_meaningless(config)
    if family_of(config) == "graph" and not graph.artifact.rows("labels"):
        raise KGError(
            f"{config.model} classifies entities, and {graph.artifact.path} has no labels. Build it with --labels."
        )
    if graph.artifact.manifest.settings.inductive and family_of(config) != "text":
        raise KGError(
            f"{config.model} cannot score entities that it never trained on. Use a text model such as raa-kgc."
        )
    return config


def _refuse_meaningless(config: Config) -> None:
    family = family_of(config)
    for name, term in TERMS.items():
        if term.is_on(config) and family in term.refusals:
            raise KGError(f"{name} has no meaning on {config.model}: {term.refusals[family]}. Leave it off.")

    plain, given = flatten(Config()), flatten(config)
    for prefixes, kind, families in OWNERS:
        stray = [key for key in given if key.startswith(prefixes) and given[key] != plain[key]]
        if stray and family not in families:
            raise KGError(
                f"{stray[0]} is a setting of {kind} models, and {config.model} is not one. Drop it, or change --model."
            )
    if family == "graph" and config.saca.enabled and config.saca.beta:
        raise KGError(f"{config.model} has no query vectors for saca.beta to align. Set it to 0.")
    rereads = config.raa.source == "text" or config.text.neighbor_names or config.text.mask_rate
    if config.model == "frozen" and (rereads or config.distill.enabled):
        raise KGError(
            "frozen reads each text once, so it has no use for raa.source=text, text.neighbor_names, text.mask_rate "
            "or distill.enabled. Drop that, or use --model simkgc."
        )
    if config.model == "raa-kgc" and not config.raa.enabled:
        raise KGError("raa-kgc without RAA is simkgc. Use --model simkgc.")
    if config.saca.enabled and not (config.saca.alpha or config.saca.beta or config.saca.dissimilarity):
        raise KGError("SaCa is on, but all its weights are zero. Use --no-saca.")
