"""From a graph as it was read to the artifact's tables."""

from pathlib import Path

import polars as pl
import pyarrow as pa

from kgcore.artifact import Triples, concatenate
from kgcore.errors import KGError
from kgcore.manifest import Contents, Settings
from kgcore.schema import Split
from kgcore.writer import Writer
from kgprep.choices import Holdout, Means
from kgprep.derive import write_derived
from kgprep.findings import findings
from kgprep.graph import inverse_graph
from kgprep.labels import giveaways, number_labels
from kgprep.numbering import number
from kgprep.sources.raw import RawGraph
from kgprep.split import split_triples, thinned
from kgprep.stages import Stages
from kgprep.texts import entity_table, relation_table


def assemble(
    raw: RawGraph, writer: Writer, settings: Settings, holdout: Holdout, stages: Stages, means: Means, work: Path
) -> None:
    notes = raw.notes
    if holdout.share is not None and (holdout.train_on_all or len(raw.splits) > 1):
        raise KGError("--holdout sizes the automatic split, which does not run with given splits or --train-on-all.")
    if holdout.train_on_all:
        raw.splits = {"train": pa.concat_tables(raw.splits.values(), promote_options="permissive")}
        notes.append("every triple is in train, as asked")
    entity_ids, relation_ids, splits = number(raw.splits, notes)
    # A classifier is tested on held-out labels, and needs every triple.
    if len(raw.splits) == 1 and not holdout.train_on_all and (raw.labels is None or holdout.share):
        splits = split_triples(splits["train"], holdout.share, settings.seed, notes)
    if settings.inductive:
        _check_disjoint(splits, entity_ids)
    raw.splits.clear()  # the text of the triples is the largest thing in memory so far
    writer.text("entities", entity_table(entity_ids, raw, notes).to_arrow())
    writer.text("relations", relation_table(relation_ids, raw).to_arrow())
    raw.entities = None
    notes += findings(splits, relation_ids)
    splits["train"] = thinned(splits["train"], settings.keep, settings.seed, notes)
    for split, triples in splits.items():
        writer.numeric(split, triples._asdict())
    if raw.labels is not None:
        classes, labels = number_labels(raw.labels, entity_ids, settings.seed, notes)
        if holdout.train_on_all:
            labels["split"][:] = 0
        notes += giveaways(labels, splits["train"], relation_ids)
        writer.text("classes", classes.to_arrow())
        writer.numeric("labels", labels)

    entities, counts = len(entity_ids), {split: triples.size for split, triples in splits.items()}
    graph = inverse_graph(splits["train"], entities)
    del entity_ids, splits
    pa.default_memory_pool().release_unused()
    views = write_derived(writer, graph, settings, stages, means, work)
    writer.finish(
        Contents(
            settings=settings,
            entities=entities,
            relations=len(relation_ids),
            triples=counts,
            views=views,
            inputs=raw.inputs,
            notes=notes,
            stages=stages.keys,
        )
    )


def _check_disjoint(splits: dict[Split, Triples], ids: pl.Series) -> None:
    train, held = splits["train"], concatenate(splits["valid"], splits["test"])
    if not held.size:
        raise KGError("--inductive needs --valid or --test files, whose entities are not in train.")
    if (first := int(min(held.head.min(), held.tail.min()))) <= max(train.head.max(), train.tail.max()):
        raise KGError(
            f"--inductive needs held-out entities that are not in train, but {ids[first]!r} is. Drop the option."
        )
