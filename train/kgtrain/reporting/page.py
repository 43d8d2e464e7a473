"""`report`: study each run, draw, and fill the template."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from kgcore.atomic import publish
from kgcore.errors import KGError
from kgcore.schema import Split
from kgtrain.analysis.confusion import reference_vectors
from kgtrain.analysis.intervals import paired
from kgtrain.analysis.study import Study
from kgtrain.answers.output import check_output
from kgtrain.reporting import plots
from kgtrain.runs.history import read_history
from kgtrain.runs.run import Run, open_run
from kgtrain.settings.config import Config
from kgtrain.settings.overrides import flatten

RELATIONS_DRAWN = 15


def report(
    runs: Sequence[str | Path | Run],
    out: str | Path,
    *,
    split: Split = "test",
    reference: str | None = None,
    entities: Sequence[str] = (),
    artifact: str | Path | None = None,
    device: str | None = None,
) -> Path:
    """Write one HTML file that compares the runs, each against the first. The options are those of `analyze`."""
    check_output(out, (".html",))
    if isinstance(runs, str | Path) or not runs:
        raise KGError("give a list of runs to report on.")
    studies = [Study(open_run(run, artifact, device), split) for run in runs]
    first = studies[0]
    if len({study.run.classifies for study in studies}) > 1:
        raise KGError("a classifier and a model of facts share no metric. Write a report for each kind.")
    graphs = {study.run.artifact.manifest.fingerprint: study.graph for study in studies}
    vectors = {key: reference and reference_vectors(g, reference, first.run.device) for key, g in graphs.items()}
    names = [study.run.path.resolve().name for study in studies]
    shown = [
        {
            **study.findings(vectors[study.run.artifact.manifest.fingerprint] if reference else None, entities),  # type: ignore[arg-type]
            **_description(study.run),
            "name": name if names.count(name) == 1 else str(study.run.path),
            "colour": plots.colour(number),
            "lead": paired(study.outcomes, first.outcomes) if number and study.cases_key == first.cases_key else None,
        }
        for number, (name, study) in enumerate(zip(names, studies))
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(runs=shown, split=split, reference=reference, figures=_figures(shown), graphs=len(graphs))
    with publish(Path(out)) as draft:
        draft.write_text(page, "utf-8")
    return Path(out)


def _description(run: Run) -> dict[str, Any]:
    plain, config = flatten(Config()), flatten(run.record.config)
    terms = [term for term in ("saca", "raa") if config[f"{term}.enabled"]]
    return {
        "what": " + ".join([*(model.record.config.model for model in run.models), *terms]),
        "ranker": run.ranker_name and run.record.rankers[run.ranker_name],
        "settings": {key: value for key, value in config.items() if value != plain[key]},
        "history": read_history(run.path),
        "manifest": run.artifact.manifest,
        "left_out": run.graph.seen.size,
    }


def _figures(runs: list[dict[str, Any]]) -> dict[str, Any]:
    def commonest(groups: dict[str, Any]) -> dict[str, Any]:
        return dict(sorted(groups.items(), key=lambda item: -item[1]["queries"])[:RELATIONS_DRAWN])

    def bars(section: str, name: str, key: str, title: str) -> str:
        first, *others = (run.get(section, {}).get(name, {}) for run in runs)
        if name == "relation":
            return plots.bars([commonest(first), *others], key, title, 10)
        return plots.bars([first, *others], key, title, 5)

    ranking = "by" in runs[0]
    figures: dict[str, Any] = {
        "curves": plots.curves([run["history"] for run in runs], "MRR" if ranking else "accuracy")
    }
    figures["by"] = {name: bars("by", name, "mrr", f"MRR by {name}") for name in runs[0].get("by", ())}
    if runs[0].get("confusion", {}).get("band"):
        titles = {"band": "Confusion rate by likeness", "relation": "Confusion rate by relation"}
        figures["confusion"] = {name: bars("confusion", name, "rate", title) for name, title in titles.items()}
    figures["clusters"] = [plots.scatter(run["clusters"], run["name"]) for run in runs if run.get("clusters")]
    return figures
