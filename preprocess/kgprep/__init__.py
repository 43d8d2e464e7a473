"""Turn triples into an artifact: the inverse graph, anchor sets and Jaccard peers."""

from typing import TYPE_CHECKING

from kgcore.command import lazy_exports

if TYPE_CHECKING:
    from kgprep.lookup import inspect, neighbors
    from kgprep.pipeline import build
    from kgprep.sharing import list_store, pull, push, verify
    from kgprep.sources.catalogue import datasets

__all__ = ["build", "datasets", "inspect", "list_store", "neighbors", "pull", "push", "verify"]
__getattr__ = lazy_exports(
    __name__,
    {
        "build": "pipeline",
        "datasets": "sources.catalogue",
        "inspect": "lookup",
        "neighbors": "lookup",
        **dict.fromkeys(["verify", "push", "pull", "list_store"], "sharing"),
    },
)
