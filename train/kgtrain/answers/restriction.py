"""Which entities may be given as answers: `--type` and `--candidates`."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pyarrow.compute as pc

from kgcore.artifact import Artifact
from kgcore.errors import KGError, unknown
from kgcore.ragged import Array
from kgcore.reading.roles import CANDIDATES
from kgcore.reading.table import Source, read_table

Candidates = Sequence[str] | Source


def allowed_entities(artifact: Artifact, types: Sequence[str], candidates: Candidates | None) -> Array | None:
    entities, allowed = artifact.entities, None
    if types:
        present = {kind.casefold(): kind for kind in pc.unique(entities.table["type"]).drop_null().to_pylist()}
        if not present:
            raise KGError(f"{artifact.path} has no entity types. Build it with --entities and a type column.")
        wanted = [types] if isinstance(types, str) else types
        for kind in wanted:
            if kind.casefold() not in present:
                raise unknown("type", kind, present.values())
        folded = {kind.casefold() for kind in wanted}
        allowed = np.array([(kind or "").casefold() in folded for kind in entities.table["type"].to_pylist()])
    if candidates is not None:
        if isinstance(candidates, str | PathLike) or not isinstance(candidates, Sequence):
            candidates = read_table(candidates, CANDIDATES).table["id"].to_pylist()
        assert isinstance(candidates, Sequence)
        listed = np.zeros(len(entities), bool)
        listed[[entities.find(candidate) for candidate in candidates]] = True
        allowed = listed if allowed is None else allowed & listed
    return allowed
