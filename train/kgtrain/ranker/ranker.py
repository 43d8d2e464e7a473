"""A fitted ranker, applied to a graph."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from kgcore.artifact import Artifact
from kgcore.ragged import Array, Ragged
from kgcore.vocabulary import Vocabulary
from kgtrain.evidence.gather import Evidence
from kgtrain.graph import Graph
from kgtrain.hardware import to_device
from kgtrain.ranker.network import Network
from kgtrain.ranker.shortlist import Judge, Shortlist, input_sizes, shortlist
from kgtrain.scorer import top
from kgtrain.tensor_files import load_tensors, save_tensors


class Header(msgspec.Struct):
    links: bool
    words: bool
    relations: list[str]  # the ids that the network's relation vectors belong to


def save_ranker(path: Path, network: Network, header: Header) -> None:
    save_tensors(path, network.state_dict(), msgspec.json.encode(header).decode())


def evidence_for(header: Header, graph: Graph, paths_from: Artifact) -> Evidence:
    return Evidence(graph, paths_from, header.links, header.words, torch.get_num_threads())


class Ranker:
    def __init__(
        self, path: Path, judges: Sequence[Judge], graph: Graph, paths_from: Artifact, device: torch.device
    ) -> None:
        weights, note = load_tensors(path)
        header = msgspec.json.decode(note, type=Header)
        self.judges, self.graph, self.device = judges, graph, device
        self.evidence = evidence_for(header, graph, paths_from)
        with torch.random.fork_rng(devices=[]):
            self.network = Network(*input_sizes(len(judges)), 2 * len(header.relations), weights["second"].shape[1])
        self.network.load_state_dict(weights)
        self.network.to(device)
        self.relation_rows = _relation_rows(header.relations, graph.artifact.relations)

    def logits(self, heads: Array, relations: Array) -> list[Tensor]:
        """Each model's, [queries, entities]."""
        return [judge.logits(heads, relations) for judge in self.judges]

    def by_fold(self, found: Shortlist, relations: Array) -> Tensor:
        """[queries, slots, folds]; minus infinity in unused slots. The ranker's score is the mean of the folds."""
        scores = self.network.scores(found.inputs, found.context, to_device(self.relation_rows[relations], self.device))
        return scores.masked_fill_(to_device(found.candidates < 0, self.device)[..., None], -torch.inf)

    def best(
        self, heads: Array, relations: Array, k: int, hidden: Ragged | None = None, allowed: Array | None = None
    ) -> tuple[Array, Array]:
        """As `Scorer.best`."""
        found, slots, scores = self.choose(heads, relations, k, hidden, allowed)
        return np.take_along_axis(found.candidates, slots, 1), scores

    def choose(
        self, heads: Array, relations: Array, k: int, hidden: Ragged | None, allowed: Array | None
    ) -> tuple[Shortlist, Array, Array]:
        """The shortlist, its best `k` slots, and their scores."""
        logits = self.logits(heads, relations)
        found = shortlist(self.evidence, logits, heads, relations, hidden=hidden, allowed=allowed, at_least=k)
        return found, *top(self.by_fold(found, relations).mean(-1), k)


def _relation_rows(fitted: list[str], relations: Vocabulary) -> Array:
    row_of = {id_: row for row, id_ in enumerate(fitted)}
    rows = np.array([row_of.get(id_, len(fitted)) for id_ in relations.ids])
    return (2 * rows[:, None] + [0, 1]).ravel().clip(max=2 * len(fitted))
