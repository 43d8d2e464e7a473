"""Good settings for a model, by rule from the graph's size and density. Never from its name."""

import numpy as np

from kgtrain.backbones import family_of
from kgtrain.graph import Graph
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import Overrides
from kgtrain.text.pretrained import load_architecture, pmd_stages

SMALL_EDGES = 40_000  # up to here a run takes seconds, so its weights can be searched for
SPARSE_DEGREE = 5  # below it, a sampled softmax does as well as the full one
DENSE_DEGREE = 50
OPERATIONS = 9.5e13  # what one run on a larger graph may cost: about a quarter of an hour on two cores
GPU_FACTOR = 100
MOST_WEIGHTS = 6e8  # in the entity table
FROZEN_TRIPLES_SEEN = 2e6
FEWEST_SEARCH_LABELS = 50
FEWEST_SEARCH_TRIPLES = 100  # fewer validation triples cannot tell two settings apart


def defaults_for(wanted: Config, graph: Graph, on_gpu: bool) -> Overrides:
    """`wanted` holds what the user asked for, over the plain defaults."""
    family = family_of(wanted)
    if family == "text":
        return _text(wanted, graph, on_gpu)
    if family == "graph":
        return _classifier(graph)
    settings = _bilinear(wanted, graph, on_gpu) if family == "bilinear" else _distance(wanted, graph)
    settings["dim"] = min(settings["dim"], _widest(graph) // 2)
    settings |= {"saca.subject_share": 0.25, "raa.weight": 0.02 if family == "bilinear" else 0.05}
    if _is_small(graph):
        # A tiny graph still needs a few hundred steps.
        return settings | {"train.batch": int(np.clip(graph.edges // 16, 8, 512)), "train.validations": 5}
    return settings | {"saca.every": 4, "saca.warmup": 0.8}


def search_space(config: Config, graph: Graph) -> dict[str, list[float]]:
    """The values to try for each setting, in ascending order. No term that is switched on can get a weight of zero."""
    family = family_of(config)
    labels = (graph.artifact.column("labels", "split") < 2).sum()
    if family == "graph" and config.search and labels >= FEWEST_SEARCH_LABELS:
        return {"classifier.bases": [0, 2], "classifier.penalty": [0, 5e-4, 5e-3]}
    enough = graph.held_out("valid").size >= FEWEST_SEARCH_TRIPLES
    if not (config.search and enough and _is_small(graph)) or family in ("text", "graph"):
        return {}
    space: dict[str, list[float]] = {}
    if not config.dura.weight:
        space["n3.weight"] = [0, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2] if family == "bilinear" else [0, 0.01, 0.1]
    space["relation_prediction.weight"] = [0, 1, 4] if family == "bilinear" else [0, 0.5]
    if config.saca.enabled:
        space["saca.strength"] = [1 / 64, 1 / 16, 1 / 4, 1, 4, 16, 64]
    if config.raa.enabled and config.raa.variant in ("IRT", "NRT"):
        space["raa.weight"] = [0.001, 0.005, 0.02, 0.05, 0.2, 0.5]
    return space


def _widest(graph: Graph) -> int:
    """The most reals an entity may have."""
    return 2 * max(int(MOST_WEIGHTS / (2 * graph.entities)) // 16 * 16, 16)


def _is_small(graph: Graph) -> bool:
    return graph.edges <= SMALL_EDGES and graph.entities <= SMALL_EDGES // 4


def _bilinear(wanted: Config, graph: Graph, on_gpu: bool) -> Overrides:
    degree, parts = graph.edges / graph.entities, 2 if wanted.model == "complex" else 1
    sparse, dense = degree < SPARSE_DEGREE, degree >= DENSE_DEGREE
    settings: Overrides = {"dim": 512 // parts, "train.rate": 0.2, "train.group": 8, "train.epochs": 25}
    settings |= {"loss.kind": "sampled", "loss.negatives": 1024} if sparse else {}
    if _is_small(graph):
        settings |= {"n3.weight": 0.1 if sparse else 0.05, "saca.strength": 1 / 4, "loss.negatives": 512}
        settings |= {"dim": 1024 // parts, "train.group": 1, "n3.weight": 0.01} if dense else {}
    else:
        settings |= {"train.batch": 1024, "n3.weight": 0.1} if sparse else {"train.batch": 2048, "dura.weight": 0.05}
        settings |= {"relation_prediction.weight": float(not sparse), "saca.strength": 1 / 16}
        width, operations = (2048, GPU_FACTOR * OPERATIONS) if on_gpu else (512, OPERATIONS)
        width = min(width, _widest(graph))
        settings["dim"] = width // parts
        # Three products of 2 operations a weight, for each softmax row and candidate.
        per_candidate = 6 * width * int((-(-graph.anchors.lengths // 8)).sum())
        if sparse or 8 * per_candidate * graph.entities > operations:
            negatives = 1024 if sparse else int(np.clip(operations / (15 * per_candidate), 256, 4096))
            settings |= {"loss.kind": "sampled", "loss.negatives": negatives, "loss.popular": 0.0 if sparse else 0.5}
        candidates = settings["loss.negatives"] if "loss.kind" in settings else graph.entities
        settings["train.epochs"] = int(np.clip(operations / (per_candidate * candidates), 4, 40))
    if wanted.n3.weight or wanted.dura.weight:  # the user's penalty replaces ours, and is not added to it
        settings |= {"n3.weight": 0.0, "dura.weight": 0.0}
    return settings


def _distance(wanted: Config, graph: Graph) -> Overrides:
    small, sparse = _is_small(graph), graph.edges < SPARSE_DEGREE * graph.entities
    settings: Overrides = {"train.optimizer": "adam", "train.group": 4, "dim": 128, "loss.kind": "adversarial"}
    if small:
        settings |= {"train.epochs": 20, "train.rate": 0.01, "loss.negatives": 128, "loss.margin": 6.0}
        own: dict[str, Overrides] = {
            "transe": {"loss.kind": "sampled", "loss.margin": 4.0, "saca.strength": 16},
            "pairre": {"loss.kind": "sampled", "loss.margin": 4.0, "train.rate": 0.03},
            "hake": {"train.rate": 0.005},
        }
        return settings | own.get(wanted.model, {})
    settings |= {
        "train.batch": 2048,
        "train.rate": 0.003,
        "loss.margin": 6.0 if sparse else 9.0,
        "saca.strength": 1 / 4,
    }
    settings |= {"train.epochs": int(np.clip(1.2e7 / graph.edges, 4, 60))}
    return settings | ({"dim": 256} if wanted.model in ("transe", "pairre") else {})


def _classifier(graph: Graph) -> Overrides:
    """One step an epoch, over the whole graph. SaCa aligns entities only."""
    settings: Overrides = {"dim": 16, "train.epochs": 50, "train.batch": graph.edges, "classifier.penalty": 5e-4}
    settings |= {"train.optimizer": "adam", "train.rate": 0.01, "train.schedule": "constant"}
    settings |= {"train.precision": "float32", "ranker.enabled": False}
    return settings | {"saca.beta": 0.0, "saca.dissimilarity": 0.0}


def _text(wanted: Config, graph: Graph, on_gpu: bool) -> Overrides:
    narrow = load_architecture(wanted.text.encoder).hidden_size <= 384
    triples_seen = 5e6 if on_gpu else 25_000  # on two cores, the latter is about half an hour of MiniLM
    # A short run gains more from steps than from negatives.
    largest_batch = 1024 if graph.edges > 100_000 else 256 if on_gpu else 128
    settings: Overrides = {
        "train.epochs": int(np.clip(triples_seen / graph.edges, 1, 20)),
        "train.batch": int(np.clip(graph.edges // 8, 8, largest_batch)),
        "train.optimizer": "adam",
        "train.rate": 5e-4 if narrow else 5e-5,
        "train.warmup_steps": 400,
        "train.weight_decay": 1e-4,
        "train.clip": 10.0,
        "text.rerank_hops": 5 if graph.edges < SPARSE_DEGREE * graph.entities else 2,
        "text.hard_negatives": int(wanted.model == "inskgc"),
        "raa.enabled": wanted.model == "raa-kgc",
        "raa.source": "text",
        "raa.weight": 0.5,
        "saca.alpha": 0.4,
        "saca.beta": 0.6,
        "saca.subject_share": 0.25,
        "saca.warmup": 0.8,
    }
    if wanted.model == "frozen":
        settings |= {"train.epochs": int(np.clip(FROZEN_TRIPLES_SEEN / graph.edges, 1, 20)), "train.rate": 2e-3}
        settings |= {"train.batch": int(np.clip(graph.edges // 32, 8, 1024)), "train.validations": 5}
        settings |= {"text.neighbor_names": 0, "text.rerank_hops": 0, "raa.source": "vectors"}
    if wanted.model == "pmd":
        layers, mask_rate = pmd_stages(wanted.text.encoder)[-1]
        settings |= {"distill.enabled": True, "text.layers": layers, "text.mask_rate": mask_rate}
    return settings
