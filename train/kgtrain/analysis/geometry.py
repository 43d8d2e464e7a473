"""What the entity vectors look like: their drift from the graph's structure, their neighbours and their clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.metrics import normalized_mutual_info_score
from torch import Tensor
from torch.nn import functional as F

from kgcore.artifact import Triples, pair_key
from kgcore.ragged import Array, spans
from kgcore.schema import ENTITY_VIEW
from kgtrain.graph import Graph
from kgtrain.scorer import Scorer

DRIFT_SUBJECTS = 2000
MOST_SHARED, MOST_WALKS = 3, 200_000
HUB = 500  # nearly everything shares the walks through an entity with more neighbours
GROUPS, FEWEST_TAILS, MOST_TAILS = 5, 4, 40


def drift(graph: Graph, vectors: Tensor) -> dict[str, float | None]:
    """Spearman's ρ between the Jaccard index and the cosine, over a sample of entities and their stored peers."""
    subjects, found = np.random.default_rng(0).permutation(graph.entities)[:DRIFT_SUBJECTS], dict[str, float | None]()
    for order, view in ENTITY_VIEW.items():
        peers, jaccard = graph.artifact.peers(view, subjects, 50)
        row, slot = np.nonzero(jaccard)
        ends = (torch.from_numpy(ids.astype(np.int64)).split(4096) for ids in (subjects[row], peers[row, slot]))
        cosine = torch.cat([F.cosine_similarity(vectors[a], vectors[b]) for a, b in zip(*ends)]).cpu().numpy()
        varied = len(row) and np.ptp(cosine) and np.ptp(jaccard[row, slot])
        found[order] = float(spearmanr(jaccard[row, slot], cosine).statistic) if varied else None
    return found


def neighbors(scorer: Scorer, entities: Array, k: int = 3) -> list[dict[str, Any]]:
    """Each entity's nearest by cosine, with the rarest contexts that the two share at one hop and at two."""
    graph, names, found = scorer.graph, scorer.graph.artifact.entities.table["name"], []
    for entity, others, cosines in zip(entities, *scorer.nearest(entities, k)):
        own, nearest = _contexts(graph, entity), []
        for other, cosine in zip(others, cosines.tolist()):
            first, high = (_rarest(graph, a & b) for a, b in zip(own, _contexts(graph, other)))
            nearest.append({"name": names[other].as_py(), "cosine": cosine, "one_hop": first, "two_hops": high})
        found.append({"name": names[entity].as_py(), "nearest": nearest})
    return found


def _contexts(graph: Graph, entity: int) -> tuple[set[tuple[int, ...]], set[tuple[int, ...]]]:
    offsets, edges = graph.neighbors.offsets, np.arange(*graph.neighbors.offsets[entity : entity + 2])[:MOST_WALKS]
    relation, tail = graph.pair_relation[graph.edge_pair[edges]], graph.anchors.values[edges]
    lengths = np.minimum(graph.degrees[tail], MOST_WALKS // max(len(edges), 1)) * (graph.degrees[tail] <= HUB)
    pairs, ends = (spans(column, offsets[tail], lengths) for column in (graph.edge_pair, graph.anchors.values))
    walks = relation[ends.owners()], graph.pair_relation[pairs.values], ends.values
    return {*zip(relation.tolist(), tail.tolist())}, {*zip(*(column.tolist() for column in walks))}


def _rarest(graph: Graph, contexts: set[tuple[int, ...]]) -> list[list[str]]:
    """Each as its relations' names, then its entity's."""
    chosen = sorted(contexts, key=lambda context: (graph.degrees[context[-1]], context))[:MOST_SHARED]
    names = graph.artifact.entities.table["name"]
    return [[*(relation_name(graph, relation) for relation in path), names[end].as_py()] for *path, end in chosen]


def relation_name(graph: Graph, relation: int) -> str:
    return "inverse " * int(relation % 2) + graph.artifact.relations.names[relation // 2]


def clusters(graph: Graph, vectors: Tensor, queries: Triples) -> dict[str, Any] | None:
    """The tails of a few queries in two dimensions, and the NMI between those groups and k-means on their vectors."""
    first = np.unique(pair_key(queries.head, queries.relation), return_index=True)[1]
    asked = queries.take(np.random.default_rng(0).permutation(first))
    counts, labels, tails = graph.known.counts(asked.head, asked.relation), [], list[Array]()
    enough = np.flatnonzero(counts >= FEWEST_TAILS)
    for row in enough[np.argsort(-np.minimum(counts[enough], MOST_TAILS), kind="stable")][:1000]:
        own = graph.known.of(asked.head[[row]], asked.relation[[row]]).values
        # A tail of two groups would have no right cluster.
        if len(tails) < GROUPS and not (tails and np.isin(np.concatenate(tails), own).any()):
            name = graph.artifact.entities.table["name"][asked.head[row]].as_py()
            labels.append(f"{name}, {relation_name(graph, asked.relation[row])}")
            tails.append(np.sort(own)[:MOST_TAILS])
    if len(tails) < 2:
        return None
    points = F.normalize(vectors[torch.from_numpy(np.concatenate(tails).astype(np.int64))], dim=-1).cpu().numpy()
    return {"queries": labels, **embed_groups(points, [*map(len, tails)])}


def embed_groups(points: Array, sizes: Sequence[int]) -> dict[str, Any]:
    groups = np.repeat(np.arange(len(sizes)), sizes)
    found = KMeans(len(sizes), n_init=10, random_state=0).fit_predict(points)
    flat = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", random_state=0).fit_transform(points)
    return {
        "nmi": float(normalized_mutual_info_score(groups, found)),
        "group": groups.tolist(),
        "points": flat.tolist(),
    }
