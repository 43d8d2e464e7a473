"""SaCa's Semantic Confusion Rate: how often the wrong entity most like the answer outranks it.

Likeness comes from outside the run, so that runs can be compared: a frozen encoder's cosine, or the Jaccard index.
"""

from typing import Any

import numpy as np
import torch

from kgcore.artifact import Triples
from kgcore.ragged import Array
from kgtrain.analysis.breakdowns import by_group
from kgtrain.backbones.frozen import Frozen
from kgtrain.graph import Graph
from kgtrain.ranking import shared_rows
from kgtrain.scorer import Scorer, chunks, hide
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import apply

BANDS = {"below 0.7": -np.inf, "0.7–0.8": 0.7, "0.8–0.9": 0.8, "above 0.9": 0.9}  # where each starts


def reference_vectors(graph: Graph, encoder: str, device: torch.device) -> torch.Tensor:
    config = apply(Config(), {"model": "frozen", "text.encoder": encoder, "text.neighbor_names": 0})
    with torch.no_grad():  # untrained, it passes the encoder's vectors through
        return Frozen(config, graph).to(device).eval().all_entities()


def distractors(graph: Graph, queries: Triples, reference: torch.Tensor | None) -> tuple[Array, Array]:
    """For each query, the entity most like its answer that is not an answer too, and how like. -1 where none is."""
    found, likeness = np.full(queries.size, -1), np.zeros(queries.size)
    for rows in chunks(queries.size, graph.entities):
        part = queries.take(rows)
        if reference is None:
            peers, jaccard = graph.artifact.peers("e_first", part.tail, 50)
            offered = part.with_tails(peers)
            jaccard[graph.known.holds(offered).reshape(peers.shape)] = 0
            likeness[rows], best = jaccard.max(1), jaccard.argmax(1)
            found[rows] = np.where(likeness[rows] > 0, peers[np.arange(part.size), best], -1)
        else:
            cosines = reference[torch.from_numpy(part.tail.astype(np.int64))] @ reference.T
            values, best = (x.cpu().numpy() for x in hide(cosines, graph.known.of(*part[:2]), None).max(1))
            likeness[rows], found[rows] = values, np.where(np.isfinite(values), best, -1)
    return found, likeness


def confusion(scorer: Scorer, queries: Triples, rivals: Array, likeness: Array) -> dict[str, Any]:
    """By the bare model. A tie counts a half."""
    queries, likeness, rivals = queries.take(rivals >= 0), likeness[rivals >= 0], rivals[rivals >= 0]
    confused, tensor = np.empty(queries.size), scorer.backbone.tensor
    for rows, heads, relations, shared in shared_rows(queries, scorer.graph.entities):
        scores, row = scorer.scores(heads, relations), tensor(shared)
        lead = scores[row, tensor(rivals[rows])] - scores[row, tensor(queries.tail[rows])]
        confused[rows] = (lead.sign().cpu().numpy() + 1) / 2

    def rates(codes: Array, labels: list[str]) -> dict[str, dict[str, float]]:
        return by_group(codes, labels, confused, lambda own: {"rate": float(own.mean())})

    return {
        "band": rates(np.searchsorted([*BANDS.values()], likeness, "right") - 1, [*BANDS]),
        "relation": rates(queries.relation // 2, scorer.graph.artifact.relations.ids),
    }
