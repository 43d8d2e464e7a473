"""`export` and `nearest`: the vectors themselves."""

from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore.atomic import publish, refuse_occupied
from kgcore.errors import check_count
from kgtrain.backbones.structural import Structural
from kgtrain.runs.run import Run, open_run


class Near(TypedDict):
    entity: str
    name: str
    similarity: float


def export(
    run: str | Path | Run, out: str | Path, *, artifact: str | Path | None = None, device: str | None = None
) -> Path:
    """Write entity and relation vectors into the folder `out`, as Parquet with ids and names, and as .npy."""
    folder = Path(out)
    refuse_occupied(folder)
    opened = open_run(run, artifact, device)
    backbone, entities = opened.scorer.backbone, opened.artifact.entities.table.select(["id", "name", "type"])
    number = np.arange(2 * len(opened.artifact.relations))
    relations = opened.artifact.relations.table.select(["id", "name"]).take(number // 2)
    tables = {
        "entities": (entities, opened.scorer.entities),
        "relations": (relations.append_column("inverse", pa.array(number % 2 == 1)), backbone.all_relations()),
    }
    if isinstance(backbone, Structural) and backbone.other_entity_tables():
        tables["heads"] = entities, backbone.head_table.weight
    with publish(folder) as draft:
        draft.mkdir()
        for name, (labels, tensor) in tables.items():
            vectors = tensor.detach().cpu().numpy()
            np.save(draft / f"{name}.npy", vectors)
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}  # floats do not shrink
            pq.write_table(labels.append_column("vector", column), draft / f"{name}.parquet", **plain)
    return folder


def nearest(
    run: str | Path | Run, entity: str, *, k: int = 10, artifact: str | Path | None = None, device: str | None = None
) -> list[Near]:
    """The entities whose vectors have the highest cosine with this one's, best first."""
    check_count(k)
    opened = open_run(run, artifact, device)
    entities = opened.artifact.entities
    (rows,), (cosines,) = opened.scorer.nearest(np.array([entities.find(entity)]), k)
    found = zip(rows.tolist(), cosines.tolist())
    return [Near(entity=entities.ids[row], name=entities.names[row], similarity=cosine) for row, cosine in found]
