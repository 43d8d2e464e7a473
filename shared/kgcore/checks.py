"""What must hold of an artifact's values. The trainer's kernels index by them without looking."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from kgcore.manifest import fingerprint, numeric_digest, text_digest
from kgcore.ragged import Array
from kgcore.schema import ENTITY_VIEW, SPLITS, TEXT_TABLES, VIEWS

if TYPE_CHECKING:
    from kgcore.artifact import Artifact

Fault = tuple[str, str]  # a table, and what is wrong with it


def faults(artifact: "Artifact") -> Iterator[Fault]:
    """Later checks rely on earlier ones, so only the first fault should be taken."""
    yield from _sizes(artifact)
    yield from _ranges(artifact)
    offsets, pair = artifact.anchors.offsets, artifact.column("anchors", "pair")
    if offsets[0] != 0 or offsets[-1] != len(pair) or (np.diff(offsets) <= 0).any():
        yield "anchor_offsets", "its offsets do not rise from 0 to the number of anchors"
    if (pair[offsets[:-1]] != np.arange(len(offsets) - 1)).any() or (np.diff(pair) < 0).any():
        yield "anchors", "its pairs do not follow the offsets"
    if (np.diff(artifact.pair_keys) <= 0).any():
        yield "pairs", "its rows are not in order"
    steps = np.column_stack([artifact.column("paths", name) for name in ("first", "second", "third")])
    if ((steps[:, 1] < 0) & (steps[:, 2] >= 0)).any():
        yield "paths", "a path has a gap"
    if (artifact.column("paths", "hits") > artifact.column("paths", "reached")).any():
        yield "paths", "a precision is above 1"


def deep_faults(artifact: "Artifact") -> Iterator[Fault]:
    """That the values are the ones the fingerprint stands for, and that the anchors are the training graph."""
    for name, table in artifact.manifest.tables.items():
        found = text_digest(artifact.text(name)) if name in TEXT_TABLES else numeric_digest(artifact.parts[name])
        if found != table.values_sha256:
            yield name, "its values are not those that the manifest lists"
    head, relation, tail = artifact.triples("train").with_inverses()
    pairs = artifact.find_pairs(head, relation).astype(np.int64)
    stored = artifact.column("anchors", "pair").astype(np.int64) << 32 | artifact.anchors.values
    if not np.array_equal(np.sort(pairs << 32 | tail), stored):
        yield "anchors", "it is not the training graph with its inverses"


def fingerprint_holds(artifact: "Artifact") -> bool:
    manifest = artifact.manifest
    return manifest.fingerprint == fingerprint(manifest.settings, manifest.tables, manifest.version)


def _sizes(artifact: "Artifact") -> Iterator[Fault]:
    manifest, pairs = artifact.manifest, artifact.rows("pairs")
    expected = {"entities": manifest.entities, "relations": manifest.relations, "anchor_offsets": pairs + 1}
    expected |= {split: manifest.triples.get(split, -1) for split in SPLITS} | {"anchors": 2 * artifact.rows("train")}
    for view in VIEWS:
        slots = artifact.peer_slots(view)
        expected[f"peers_{view}"] = slots * (manifest.entities if view in ENTITY_VIEW.values() else pairs)
        *whole, last = (part.rows for part in manifest.tables[f"peers_{view}"].parts)
        if whole and (len({*whole}) > 1 or whole[0] % slots or last > whole[0]):
            yield f"peers_{view}", "its parts are not of one size"
    for name, table in manifest.tables.items():
        if artifact.rows(name) != expected.get(name, artifact.rows(name)):
            yield name, f"it has {artifact.rows(name):,} rows, not {expected[name]:,}"
        if len(table.parts) > 1 and not name.startswith("peers_"):
            yield name, "it is listed in several parts"


def _ranges(artifact: "Artifact") -> Iterator[Fault]:
    entity, relation = (0, artifact.manifest.entities - 1), (0, 2 * artifact.manifest.relations - 1)
    pair, step, count = (0, artifact.rows("pairs") - 1), (-1, relation[1]), (0, 2**31)
    bounds = {
        **dict.fromkeys(["head", "tail", "entity"], entity),
        **dict.fromkeys(["relation", "first"], relation),
        **{"pair": pair, "offset": (0, artifact.rows("anchors")), "similarity": (0, 1)},
        **{"second": step, "third": step, "reached": count, "hits": count},
        **{"label": (0, artifact.rows("classes") - 1), "split": (0, len(SPLITS) - 1)},
    }
    for name, parts in artifact.parts.items():
        bounds["peer"] = -1, (pair if name.startswith("peers_er") else entity)[1]
        for part in parts:
            for column, values in part.items():
                if not _within(values, *bounds[column]):
                    yield name, "its {} column leaves the range {:,} to {:,}".format(column, *bounds[column])
            if "peer" in part and ((part["peer"] < 0) != (part["similarity"] == 0)).any():
                yield name, "an unused slot has a similarity, or a used one has none"


def _within(values: Array, lowest: float, highest: float) -> bool:
    return not len(values) or bool(lowest <= values.min() and values.max() <= highest)  # a NaN fails both
