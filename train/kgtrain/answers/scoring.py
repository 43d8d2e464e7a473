"""`score`: how plausible each triple of a table is."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa

from kgcore.artifact import Artifact, Triples
from kgcore.errors import KGError
from kgcore.reading.grid import ReadOptions
from kgcore.reading.roles import TRIPLES
from kgcore.reading.table import Source, read_table
from kgtrain.answers.calibration import plausibility
from kgtrain.runs.run import Run, open_for_facts

log = logging.getLogger("kgcomplete")


def score(
    run: str | Path | Run,
    triples: Source,
    *,
    negatives: Source | None = None,
    reading: ReadOptions | None = None,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> pa.Table:
    """One row per input row, in order, with its score, probability and status.

    The probability assumes that true and false triples are equally common. The false ones are validation triples
    with one end swapped for another that the relation has, or else the given `negatives`.
    """
    opened = open_for_facts(run, artifact, device)
    rows = read_table(triples, TRIPLES, reading)
    for note in rows.notes:
        log.info("%s", note)
    numbered, false = _number(opened.artifact, rows.table), None
    if negatives is not None:
        false = _number(opened.trained_on, read_table(negatives, TRIPLES, reading).table)
        if not (false := false.take(np.minimum.reduce(false) >= 0)).size:
            raise KGError("no triple of --negatives has ids that the run knows. Check the file.")
    usable = np.minimum.reduce(numbered) >= 0
    scores, probabilities = np.full((2, numbered.size), np.nan)
    scores[usable], probabilities[usable] = plausibility(opened, numbered.take(usable), false)

    status = np.where(opened.graph.known.holds(numbered), "known", "new").astype(object)
    for role, column in reversed(numbered._asdict().items()):
        status[column < 0] = f"unknown {role}"
    if not usable.all():
        log.warning(
            "%d of %d rows have an unknown id; they are marked in the status column.", (~usable).sum(), len(usable)
        )
    if np.isnan(probabilities[usable]).any():
        log.warning("The run has no validation triples to calibrate on, so the probability column is empty.")
    numbers = {"score": scores, "probability": probabilities}
    columns = {name: pa.array(values, mask=np.isnan(values)) for name, values in numbers.items()}
    return pa.table({**dict(zip(rows.table.column_names, rows.table.columns)), **columns, "status": pa.array(status)})


def _number(artifact: Artifact, table: pa.Table) -> Triples:
    """Negative where an id is unknown. A name that only one id has counts as that id."""
    head, tail = (artifact.entities.rows_of(table[end].to_pylist()) for end in ("head", "tail"))
    return Triples(head, 2 * artifact.relations.rows_of(table["relation"].to_pylist()), tail)
