"""Every feature through the command and through Python, with peak memory, beside its peer or this machine's limit.

A ratio is our time over the limit's, so lower is better. A command's limit adds the import of torch, or of pyarrow.
A command is timed at its first use, and a function once the run is open and has answered.
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import build
import generate
import kgprep
import kgtrain
from kgcore.artifact import Artifact, pair_key
from kgcore.schema import VIEWS
from kgtrain.answers.missing import likely_heads
from kgtrain.answers.output import fact_columns
from limits import Machine
from measure import command, header, in_own_process, row, seconds
from text_speed import MINILM

GRAPHS = ["litwd1k-wikidata5m-layout", "wiki27k", "generated"]
ONE_EPOCH = {"train.epochs": 1, "search": False, "ranker.enabled": False}
MOST_ENTRIES = 3e8  # in a matrix for similaripy
SHORTLIST = 104


class Feature(NamedTuple):
    name: str
    line: list
    call: Callable
    limit: Callable  # worked out after the timing
    bound: str


def options(settings):
    return [
        f"--set={key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in settings.items()
    ]


def distinct(heads, relations):
    return len(np.unique(pair_key(heads, relations)))


def similaripy_time(path):
    """For the four views' peers alone, from matrices that it is handed."""
    views = Artifact(path).manifest.views
    if max(view.subjects * view.mean_context for view in views.values()) > MOST_ENTRIES:
        return 0
    return sum(in_own_process(build.theirs, path, view, 0.05) for view in VIEWS)


def preparing(source, path, fresh, machine):
    arguments = [part for key, value in source.items() for part in (f"--{key.replace('_', '-')}", value)]
    line, store = ["kgprep", "build", *arguments, "--out", path], fresh()
    yield Feature(
        "build", line, lambda: kgprep.build(**source, out=fresh()), lambda: similaripy_time(path), "similaripy"
    )

    artifact = Artifact(path)
    size, entity = sum(map(len, artifact.files.values())), artifact.entities.ids[0]
    hashing, writing = size * machine.hashed, size * machine.written
    yield Feature("build, unchanged", line, lambda: kgprep.build(**source, out=path), lambda: hashing, "hashing")
    for name, arguments, call, limit, bound in [
        ("inspect", [path], lambda: kgprep.inspect(path), 0, "start-up"),
        ("neighbors", [path, entity], lambda: kgprep.neighbors(path, entity), 0, "start-up"),
        ("verify", [path], lambda: kgprep.verify(path), 2 * hashing, "hashing"),
        (
            "push",
            [path, store, "--name", "g"],
            lambda: kgprep.push(path, fresh()),
            hashing + writing,
            "hashing, writing",
        ),
        ("list", [store], lambda: kgprep.list_store(store), 0, "start-up"),
        (
            "pull",
            [store, "g", "--out", fresh()],
            lambda: kgprep.pull(store, "g", out=fresh()),
            2 * hashing + writing,
            "hashing, writing",
        ),
    ]:
        yield Feature(name, ["kgprep", name, *arguments], call, lambda limit=limit: limit, bound)


def training(name, path, settings, out, fresh):
    line = ["kgtrain", "run", path, *options(settings), "--out", out]
    return name, line, lambda: kgtrain.run(path, settings=settings, out=fresh())


def structural(path, bare, ranked, fresh, machine):
    def epoch(dim):
        run = kgtrain.Run(bare)
        config, graph = run.record.config, run.graph
        rows = int((-(-graph.anchors.lengths // config.train.group)).sum())
        candidates = graph.entities if config.loss.kind == "softmax" else config.loss.negatives
        checked = min(distinct(*graph.held_out("valid").with_inverses()[:2]), config.train.validation_queries)
        return 4 * (dim or config.dim) * (3 * rows * candidates + checked * graph.entities) * machine.flop

    yield Feature(*training("run, one epoch", path, ONE_EPOCH, bare, fresh), lambda: epoch(None), "products")
    narrow = ONE_EPOCH | {"dim": 64}
    yield Feature(
        "tune, one trial",
        ["kgtrain", "tune", path, *options(narrow), "--trials", 1, "--out", fresh(".toml")],
        lambda: kgtrain.tune(path, fresh(".toml"), settings=narrow, trials=1),
        lambda: epoch(64),
        "products",
    )

    def fuse():
        kgtrain.fuse([bare], fresh())

    yield Feature(
        "fuse", ["kgtrain", "fuse", bare, "--out", ranked], fuse, lambda: machine.products_of(fuse), "products"
    )


def answering(bare, ranked, fresh, machine):
    run, plain = kgtrain.Run(ranked), kgtrain.Run(bare)
    artifact, graph, numbers = run.artifact, run.graph, run.scorer.entities.numel()
    entity, relation = artifact.entities.ids[0], artifact.relations.ids[0]
    network = run.ranker.network
    scoring, weighing = 2 * numbers * machine.flop, 2 * SHORTLIST * (network.first.numel() + network.second.numel())
    query = scoring + weighing * machine.flop

    test = artifact.triples("test")
    held, some = distinct(*test.with_inverses()[:2]), test.take(np.random.default_rng(0).permutation(test.size)[:1000])
    facts = pl.DataFrame(fact_columns(artifact, *some))
    facts.select("head", "relation", "tail").write_parquet(triples := fresh(".parquet"))
    facts.select("head", "relation").write_parquet(queries := fresh(".parquet"))
    heads, one_pass = itertools.cycle(artifact.entities.ids), machine.reading(numbers)
    asking = ["--head", entity, "--relation", relation]

    def ask(**more):
        return kgtrain.predict(run, head=next(heads), relation=relation, **more)

    for name, arguments, call, limit in [
        ("evaluate, bare", [bare], lambda: kgtrain.evaluate(plain), held * scoring),
        ("evaluate", [ranked], lambda: kgtrain.evaluate(run), held * query),
        ("compare", [ranked, bare], lambda: kgtrain.compare(run, plain), held * (query + scoring)),
        ("analyze", [ranked], lambda: kgtrain.analyze(run), held * (query + scoring)),
        (
            "report",
            [ranked, "--out", fresh(".html")],
            lambda: kgtrain.report([run], fresh(".html")),
            held * (query + scoring),
        ),
        (
            "score, 1,000 triples",
            [ranked, triples],
            lambda: kgtrain.score(run, triples),
            distinct(*some.with_inverses()[:2]) * query,
        ),
        (
            "predict, 1,000 queries",
            [ranked, "--queries", queries],
            lambda: kgtrain.predict_queries(run, queries),
            some.size * query,
        ),
        (
            "predict, a relation",
            [ranked, *asking[2:]],
            lambda: kgtrain.missing_facts(run, relation),
            len(likely_heads(graph, 0)) * query,
        ),
    ]:
        yield Feature(
            name, ["kgtrain", name.partition(",")[0], *arguments], call, lambda limit=limit: limit, "products"
        )
    for name, arguments, call in [
        ("predict, one query", asking, ask),
        ("predict, explained", [*asking, "--explain"], lambda: ask(explain=True)),
        ("nearest", [entity], lambda: kgtrain.nearest(run, next(heads))),
    ]:
        line = ["kgtrain", name.partition(",")[0], ranked, *arguments]
        yield Feature(name, line, call, lambda: one_pass, "reading")
    line = ["kgtrain", "export", ranked, "--out", fresh()]
    yield Feature(
        "export", line, lambda: kgtrain.export(run, fresh()), lambda: 8 * numbers * machine.written, "writing"
    )


def of_dataset(name, fresh, machine):
    path, bare, ranked = fresh(), fresh(), fresh()
    yield from preparing({"dataset": name}, path, fresh, machine)
    yield from structural(path, bare, ranked, fresh, machine)
    yield from answering(bare, ranked, fresh, machine)


def of_generated(fresh, machine):
    """What the datasets cannot show in minutes: users' files, the text models and the classifiers."""

    def texts(entities, count):
        generate.write(folder := fresh(), entities, 14, count)
        return kgprep.build(dataset="wikidata5m", data_dir=folder, out=fresh()).path

    for model, path in [("raa-kgc", texts(60, 100)), ("frozen", texts(5000, 20_000))]:
        settings = ONE_EPOCH | {"model": model, "text.encoder": MINILM}
        name, line, call = training(f"run {model}, one epoch", path, settings, out := fresh(), fresh)
        yield Feature(name, line, call, lambda call=call: machine.products_of(call), "products")
    run, asked = kgtrain.Run(out), {"head": "new", "description": "a thing of kind 3", "relation": "P1"}
    yield Feature(
        "predict, a new entity",
        ["kgtrain", "predict", out, *(f"--{key}={value}" for key, value in asked.items())],
        lambda: kgtrain.predict(run, **asked),
        lambda: machine.reading(
            sum(weight.numel() for weight in run.model.backbone.encoder.network.encoder.parameters())
        ),
        "reading",
    )

    rows, types = generate.triples(10_000, 20, 50_000)
    rows.write_csv(triples := fresh(".csv"))
    pl.DataFrame({"id": range(len(types)), "class": types})[::10].write_csv(labels := fresh(".csv"))
    yield Feature(
        "build, from CSV with labels",
        ["kgprep", "build", triples, "--labels", labels, "--out", (path := fresh())],
        lambda: kgprep.build(triples, labels=labels, out=fresh()),
        lambda: similaripy_time(path),
        "similaripy",
    )

    def weights():
        return sum(weight.numel() for weight in kgtrain.Run(out).model.parameters())

    # An epoch reads the weights, writes their gradient, then reads four such arrays and writes three.
    learning = training("run rgcn", path, {"search": False}, out := fresh(), fresh)
    yield Feature(*learning, lambda: 50 * machine.reading(9 * weights()), "reading")
    run = kgtrain.Run(out)
    yield Feature(
        "predict, classes",
        ["kgtrain", "predict", out],
        lambda: kgtrain.classify(run),
        lambda: machine.reading(weights()),
        "reading",
    )


def shown(time):
    return f"{time:.2f} s" if time >= 0.1 else f"{1000 * time:.1f} ms"


def measure(feature, machine):
    whole, peak = command(*feature.line)
    if (inside := seconds(feature.call)) < 15:  # the first call may load kernels
        inside = seconds(feature.call, 15 if inside < 0.1 else 3 if inside < 2 else 1)
    limit, start = feature.limit(), machine.imports[feature.line[0]]
    ratios = [
        f"{ratio:.2g}x" if ratio < 10 else f"{ratio:.0f}x" for ratio in (whole / (limit + start), inside / (limit or 1))
    ]
    if not limit:
        ratios = [ratios[0] if feature.bound == "start-up" else "–", "–"]
    bound = (
        f"{shown(limit)}, {feature.bound}" if limit else feature.bound.replace("similaripy", "too large for similaripy")
    )
    row(feature.name, shown(whole), ratios[0], f"{peak / 1e9:.2f}", shown(inside), ratios[1], bound)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=GRAPHS, metavar="DATASET", help="a name, or `generated`")
    datasets = parser.parse_args().datasets
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KG_CACHE_DIR"] = scratch
        machine, numbers = Machine(scratch), itertools.count()

        def fresh(suffix=""):
            return Path(scratch, f"{next(numbers)}{suffix}")

        print(f"{1e-9 / machine.flop:.0f} GFLOP/s; importing torch takes {shown(machine.imports['kgtrain'])};", end=" ")
        print(", ".join(f"{program} --help {shown(command(program, '--help')[0])}" for program in machine.imports))
        for name in datasets:
            print(f"\n{name}\n")
            header("Feature", "Command", "Ratio", "Peak GB", "Python", "Ratio", "Limit or peer")
            for feature in of_generated(fresh, machine) if name == "generated" else of_dataset(name, fresh, machine):
                measure(feature, machine)


if __name__ == "__main__":
    main()
