"""A graph as it was read: text ids, not yet numbered or split."""

from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa

from kgcore.reading.table import Rows
from kgcore.schema import Split


@dataclass
class RawGraph:
    splits: dict[Split, pa.Table]  # head, relation, tail; train alone means that the graph is not split yet
    entities: pl.DataFrame | None = None  # a unique id, and any of name, description and type
    relations: pl.DataFrame | None = None  # a unique id, and any of name and phrase
    inputs: dict[str, str] = field(default_factory=dict)  # role -> sha256
    notes: list[str] = field(default_factory=list)
    labels: Rows | None = None
    report_unused_text: bool = False  # a dataset's text files often cover a larger graph
