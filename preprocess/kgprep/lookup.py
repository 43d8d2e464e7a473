"""Looking into a finished artifact."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from kgcore.errors import KGError, check_count, unknown
from kgcore.manifest import Manifest, read_manifest
from kgcore.schema import ENTITY_VIEW, PAIR_VIEW, Order


class Neighbor(TypedDict):
    entity: str
    name: str
    relation: str | None
    inverse: bool
    similarity: float


def inspect(artifact: str | Path) -> Manifest:
    """The artifact's counts, settings, fingerprint and build notes."""
    return read_manifest(Path(artifact))


def neighbors(
    artifact: str | Path,
    entity: str,
    *,
    relation: str | None = None,
    inverse: bool = False,
    order: Order = "first",
    k: int = 10,
) -> list[Neighbor]:
    """The nearest stored peers of an entity, or of its pair with `relation`, best first. Ids and names both work."""
    from kgcore.artifact import Artifact  # `inspect` answers without loading pyarrow

    if order not in ENTITY_VIEW:
        raise unknown("order", order, ENTITY_VIEW)
    check_count(k)
    if inverse and relation is None:
        raise KGError("--inverse needs --relation.")
    opened = Artifact(artifact)
    subject = np.array([opened.entities.find(entity)])
    if relation is not None:
        subject = opened.find_pairs(subject, np.array([2 * opened.relations.find(relation) + inverse]))
        if subject[0] < 0:
            side, way_out = ("tail", "drop") if inverse else ("head", "add")
            raise KGError(
                f"no training triple of {relation!r} has {entity!r} as its {side}. Perhaps {way_out} --inverse."
            )
    (peers,), (similarities,) = opened.peers((ENTITY_VIEW if relation is None else PAIR_VIEW)[order], subject, k)

    def describe(peer: int, similarity: float) -> Neighbor:
        row = peer if relation is None else int(opened.column("pairs", "entity")[peer])
        via = None if relation is None else int(opened.column("pairs", "relation")[peer])
        return Neighbor(
            entity=opened.entities.ids[row],
            name=opened.entities.names[row],
            relation=None if via is None else opened.relations.ids[via // 2],
            inverse=via is not None and via % 2 == 1,
            similarity=similarity,
        )

    return [describe(peer, similarity) for peer, similarity in zip(peers.tolist(), similarities.tolist()) if peer >= 0]
