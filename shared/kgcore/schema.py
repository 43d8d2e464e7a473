"""The tables of an artifact, and their columns. docs/artifact.md describes them."""

from typing import Literal, TypeAlias

Split: TypeAlias = Literal["train", "valid", "test"]
Order: TypeAlias = Literal["first", "high"]
View: TypeAlias = Literal["e_first", "e_high", "er_first", "er_high"]

SPLITS: tuple[Split, ...] = ("train", "valid", "test")
ENTITY_VIEW: dict[Order, View] = {"first": "e_first", "high": "e_high"}
PAIR_VIEW: dict[Order, View] = {"first": "er_first", "high": "er_high"}
VIEWS: tuple[View, ...] = (*ENTITY_VIEW.values(), *PAIR_VIEW.values())

TEXT_TABLES = {
    "entities": ("id", "name", "description", "type"),
    "relations": ("id", "name", "phrase"),
    "classes": ("id",),
}
NUMERIC_TABLES: dict[str, dict[str, str]] = {
    **{split: {"head": "int32", "relation": "int32", "tail": "int32"} for split in SPLITS},
    "pairs": {"entity": "int32", "relation": "int32"},
    "anchor_offsets": {"offset": "int64"},
    "anchors": {"pair": "int32", "tail": "int32"},
    **{f"peers_{view}": {"peer": "int32", "similarity": "float32"} for view in VIEWS},
    "paths": dict.fromkeys(["relation", "first", "second", "third", "reached", "hits"], "int32"),
    "labels": dict.fromkeys(["entity", "label", "split"], "int32"),
}
OPTIONAL_TABLES = {"paths", "labels", "classes"}  # one that is not listed reads as empty
