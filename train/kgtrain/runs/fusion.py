"""`fuse`: one run from several, under a ranker that weighs them all."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kgcore.artifact import Artifact, concatenate
from kgcore.atomic import exclusive, publish, refuse_occupied
from kgcore.errors import KGError
from kgcore.schema import SPLITS
from kgtrain.fetching import open_artifact
from kgtrain.graph import Graph
from kgtrain.ranker.fitting import FEWEST_TRIPLES
from kgtrain.runs.history import HISTORY
from kgtrain.runs.rankers import can_fit_ranker, fit_rankers
from kgtrain.runs.record import VECTORS, WEIGHTS, checked, member_folders, write_record, write_seen
from kgtrain.runs.run import Run, open_for_facts
from kgtrain.runs.saved import SavedModel


def fuse(
    runs: Sequence[str | Path | Run], out: str | Path, *, artifact: str | Path | None = None, device: str | None = None
) -> Run:
    """Fit one ranker over the models of finished runs of one graph, and save them together in `out`.

    A single run just gets a new ranker. `artifact` is another build of the same graph, to take evidence from.
    """
    folder = Path(out)
    refuse_occupied(folder)
    if isinstance(runs, str | Path) or not runs:
        raise KGError("give a list of runs to fuse.")
    opened = [open_for_facts(run, None, device) for run in runs]
    target = open_artifact(artifact or opened[0].trained_on)
    for run in opened:
        _check_fusable(run, target)
    graph = Graph(target)
    graph.seen = concatenate(*(run.seen for run in opened))
    if not can_fit_ranker(graph):
        raise KGError(
            f"a ranker needs {FEWEST_TRIPLES} validation triples among known entities, and {target.path} has fewer. "
            "Build it with a larger --holdout, and train again."
        )
    models = sorted((model for run in opened for model in run.models), key=lambda model: -(model.record.valid_mrr or 0))

    with exclusive(folder.resolve()), publish(folder) as draft:
        refuse_occupied(folder)
        target.copy_to(draft / "artifact")
        write_seen(draft, graph.seen)
        record = msgspec.structs.replace(models[0].record, members=len(models) - 1)
        for model, place in zip(models, [draft, *member_folders(draft, record)]):
            _copy_model(model, place, target, record.members * (place == draft))
        fused = Run(draft, device=str(opened[0].device))
        fused.record.rankers = fit_rankers(draft, [model.scorer for model in fused.models], record.config)
        write_record(draft, fused.record)
    return Run(folder, device=device)


def _check_fusable(run: Run, target: Artifact) -> None:
    if not run.record.finished:
        raise KGError(f"{run.path} is not finished. Finish it with `kgtrain run --resume`.")
    for table in (*SPLITS, "entities", "relations"):
        if run.trained_on.manifest.tables[table].values_sha256 != target.manifest.tables[table].values_sha256:
            raise KGError(
                f"{run.path} and {target.path} differ in their {table} table, so they are not of one graph. "
                "Fuse runs that were trained on the same artifact."
            )


def _copy_model(model: SavedModel, place: Path, artifact: Artifact, members: int) -> None:
    place.mkdir(parents=True, exist_ok=True)
    for name in (WEIGHTS, VECTORS, HISTORY):
        if (source := checked(model.path, model.record, name)).exists():
            shutil.copyfile(source, place / name)
    if model.reads_text:
        shutil.copytree(model.path / "encoder", place / "encoder")
    changes = {"artifact": artifact.manifest.fingerprint, "rankers": {}, "members": members}
    write_record(place, msgspec.structs.replace(model.record, **changes))
