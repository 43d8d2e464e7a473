"""Reproduce tables and figures of the two papers, and print ours beside theirs. It goes on where it was stopped.

papers/*.toml list them. A cell is a row's settings and a column's, laid over the table's; `data` names its dataset,
`build` options for kgprep, `run` settings for kgtrain, and `measure` what is read off. Figures are the bare model's.
"""

import argparse
import hashlib
import json
import logging
import statistics
import tomllib
from functools import cache
from pathlib import Path

import kgprep
import kgtrain
from kgcore.errors import KGError
from kgtrain.settings.overrides import flatten, recipe_names
from measure import header, row

PAPERS = Path(__file__).with_name("papers")
SCALES = tomllib.loads((PAPERS / "scales.toml").read_text())
TABLES = {
    f"{paper}-{name}": table
    for paper in ("raa", "saca")
    for name, table in tomllib.loads((PAPERS / f"{paper}.toml").read_text()).items()
}


class Runner:
    def __init__(self, folder, scale):
        self.folder, self.name, self.scale = folder, scale, SCALES[scale]
        self.evaluate, self.analyze = cache(self._evaluate), cache(self._analyze)

    def cell(self, *layers):
        """Later layers win. Each may hold a table named after the scale, which wins over it."""
        spec = {"build": {}, "run": {}}
        for part in (part for layer in layers for part in (layer, layer.get(self.name, {}))):
            spec |= part | {key: spec[key] | flatten(part.get(key, {})) for key in ("build", "run")}
        return spec

    def dataset(self, spec):
        return spec["data"] if spec.get("full_size") else self.scale["data"].get(spec["data"], spec["data"])

    def artifact(self, dataset, build):
        return kgprep.build(dataset=dataset, out=self.folder / "artifacts" / named(dataset, build), **build)

    def run(self, spec, seed=0):
        dataset, settings = self.dataset(spec), spec["run"] | {"ranker.enabled": False}
        model = settings["model"]
        settings = self.scale["every_run"] | settings | flatten(self.scale["model"].get(model, {}))
        published = f"{model}{'-saca' * settings.get('saca.enabled', False)}-{dataset}", f"{model}-{dataset}"
        recipe = spec.get("recipe") or next(
            (r for r in published if r in recipe_names() and self.scale["recipes"]), None
        )
        place = self.folder / "runs" / named(f"{dataset}-{model}", [spec["build"], settings, recipe, seed])
        if seed:  # whatever was searched for is searched once
            recipe, settings = self.run(spec), {"seed": seed}
        if not (place / "run.json").exists() or not json.loads((place / "run.json").read_text())["finished"]:
            kgtrain.run(self.artifact(dataset, spec["build"]), recipe=recipe, settings=settings, out=place, resume=True)
        return place

    def _evaluate(self, run, other=None):
        return kgtrain.evaluate(run, artifact=other and self.artifact(other, {}).path)

    def _analyze(self, run, reference=None, entities=()):
        return kgtrain.analyze(run, reference=reference, entities=entities)

    def measure(self, spec):
        kind, *path = spec["measure"]
        if kind == "manifest":
            manifest = self.artifact(self.dataset(spec), spec["build"]).manifest
            return manifest.views[path[0]].mean_context
        if kind == "seeds":
            found = [self.evaluate(self.run(spec, seed))[path[0]] for seed in range(10)]
            return f"{statistics.mean(found):.3f} ± {statistics.stdev(found):.3f}"
        run = self.run(spec)
        if kind in ("metric", "inductive"):
            return self.evaluate(run, f"{self.dataset(spec)}_ind" if kind == "inductive" else None)[path[0]]
        if kind == "top five":
            return ", ".join(answer["name"] for answer in kgtrain.predict(run, **spec["query"], k=5, known=True))
        if kind == "neighbours":
            (found,) = self.analyze(run, entities=(spec["entity"],))["neighbors"]
            if path == ["names"]:
                return ", ".join(f"{other['name']} {other['cosine']:.2f}" for other in found["nearest"])
            return "; ".join(" → ".join(context) for context in found["nearest"][0][path[0]][:2])
        found = self.analyze(run, spec.get("reference"))
        for key in (spec["relation"] if key == "RELATION" else key for key in path):
            found = found and found.get(key)
        return found


def named(stem, details):
    return f"{stem}-{hashlib.sha256(json.dumps(details, sort_keys=True).encode()).hexdigest()[:8]}"


def shown(value):
    if isinstance(value, float | int):
        return f"{value:,.2f}" if value > 1 else f"{value:.3f}"
    return value or "–"


def show(runner, name):
    table = TABLES[name]
    table = TABLES[table["like"]] | table if "like" in table else table
    rows, columns = table["rows"], table["columns"]
    specs = [[runner.cell(table, line, column) for column in columns] for line in rows]
    used = dict.fromkeys(
        f"{runner.dataset(spec)} for {spec['data']}"
        for line in specs
        for spec in line
        if runner.dataset(spec) != spec["data"]
    )
    print(f"\n### {name}: {table['title']}\n")
    print(f"Ours at {', '.join([f'{runner.name} scale', *used])}; the paper's in brackets.\n")
    header("", *(column["label"] for column in columns))
    theirs = table.get("theirs", [[""] * len(columns)] * len(rows))
    for line, cells, published in zip(rows, specs, theirs, strict=True):
        ours = (shown(runner.measure(spec)) for spec in cells)
        row(line["label"], *(f"{a} ({shown(b)})" if b != "" else a for a, b in zip(ours, published, strict=True)))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES, metavar="NAME", help=", ".join(TABLES))
    parser.add_argument("--scale", choices=SCALES, default="reduced", help="the paper's needs a GPU; default: reduced")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"), help="where artifacts and runs are kept")
    options = parser.parse_args(argv)
    runner = Runner(options.out, options.scale)
    try:
        for name in options.tables:
            show(runner, name)
    except KGError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    logging.getLogger("kgcomplete").addHandler(logging.StreamHandler())
    logging.getLogger("kgcomplete").setLevel(logging.INFO)
    main()
