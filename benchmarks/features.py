"""Every feature through the command and through Python, beside what this machine could do at best.

A limit counts only the work that cannot be avoided: the matrix products at this machine's measured rate, or the bytes
hashed and copied. A command's limit adds the time to import its heaviest library. build.py, pykeen_side_by_side.py and
text_speed.py compare with other tools.
"""

import argparse
import hashlib
import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import kgprep
import kgtrain
from kgcore.artifact import Artifact, pair_key
from kgtrain.answers.output import fact_columns
from kgtrain.graph import Graph
from measure import command, header, row, seconds

GRAPHS = ["litwd1k-wikidata5m-layout", "codex-m"]
ONE_EPOCH = {"train.epochs": 1, "search": False, "ranker.enabled": False}


def machine(scratch):
    """Seconds for a floating-point operation, a hashed byte, a copied byte and a byte read from memory."""
    a, b, content = torch.randn(2048, 512), torch.randn(512, 8192), bytes(2**27)
    Path(scratch, "bytes").write_bytes(content)
    table = torch.randn(2**23)
    return (
        seconds(lambda: a @ b, 7) / (2 * 2048 * 512 * 8192),
        seconds(lambda: hashlib.sha256(content), 3) / len(content),
        seconds(lambda: shutil.copyfile(f"{scratch}/bytes", f"{scratch}/copy"), 3) / len(content),
        seconds(table.sum, 7) / (4 * len(table)),
    )


def import_time(module):
    return seconds(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True), 3)


def distinct_queries(triples):
    return len(np.unique(pair_key(*triples.with_inverses()[:2])))


def features(dataset, scratch, rates):
    """Each as its name, its command, its Python call, its limit in seconds and what sets that limit."""
    flop, hashed, copied, read = rates
    fresh = (Path(scratch, f"{dataset}-{number}") for number in itertools.count())
    path, store, bare, ranked = itertools.islice(fresh, 4)

    def build(out):
        return kgprep.build(dataset=dataset, out=out)

    yield (
        "build",
        ["kgprep", "build", "--dataset", dataset, "--out", path],
        lambda: build(next(fresh)),
        None,
        "build.py",
    )
    graph = Graph(artifact := Artifact(path))
    size, entity, relation = sum(map(len, artifact.files.values())), artifact.entities.ids[0], artifact.relations.ids[0]
    again = ["kgprep", "build", "--dataset", dataset, "--out", path]
    yield "build, unchanged", again, lambda: build(path), size * hashed, "hashing"
    yield "inspect", ["kgprep", "inspect", path], lambda: kgprep.inspect(path), 0, "start-up"
    yield "neighbors", ["kgprep", "neighbors", path, entity], lambda: kgprep.neighbors(path, entity), 0, "start-up"
    yield "verify", ["kgprep", "verify", path], lambda: kgprep.verify(path), 2 * size * hashed, "hashing twice"
    moving = size * (hashed + copied), "hashing, copying"
    yield "push", ["kgprep", "push", path, store, "--name", "g"], lambda: kgprep.push(path, next(fresh)), *moving
    yield (
        "pull",
        ["kgprep", "pull", store, "g", "--out", next(fresh)],
        lambda: kgprep.pull(store, "g", out=next(fresh)),
        *moving,
    )

    settings = [f"--set={key}={str(value).lower()}" for key, value in ONE_EPOCH.items()]
    config = kgtrain.run(path, settings=ONE_EPOCH, out=bare).record.config
    a_query = 2 * (width := 2 * config.dim) * graph.entities * flop
    valid, test = artifact.triples("valid"), artifact.triples("test")
    rows = int((-(-graph.anchors.lengths // config.train.group)).sum())
    candidates = 1 if config.loss.kind == "softmax" else config.loss.negatives / graph.entities
    epoch = a_query * (3 * rows * candidates + min(distinct_queries(valid), config.train.validation_queries))
    training = ["kgtrain", "run", path, *settings, "--out", next(fresh)]
    yield "run, one epoch", training, lambda: kgtrain.run(path, settings=ONE_EPOCH, out=next(fresh)), epoch, "products"
    fusing = ["kgtrain", "fuse", bare, "--out", ranked]
    yield "fuse", fusing, lambda: kgtrain.fuse([bare], next(fresh)), a_query * distinct_queries(valid), "products"

    run, plain, ranking = kgtrain.Run(ranked), kgtrain.Run(bare), (a_query * distinct_queries(test), "products")
    yield "evaluate, bare", ["kgtrain", "evaluate", bare], lambda: kgtrain.evaluate(plain), *ranking
    yield "evaluate", ["kgtrain", "evaluate", ranked], lambda: kgtrain.evaluate(run), *ranking
    one_pass = 4 * width * graph.entities * read, "reading the vectors"
    asked = ["kgtrain", "predict", ranked, "--head", entity, "--relation", relation, "--explain"]
    heads = iter(artifact.entities.ids)
    yield (
        "predict --explain",
        asked,
        lambda: kgtrain.predict(run, head=next(heads), relation=relation, explain=True),
        *one_pass,
    )
    yield "nearest", ["kgtrain", "nearest", ranked, entity], lambda: kgtrain.nearest(run, entity), *one_pass

    some = test.take(np.random.default_rng(0).permutation(test.size)[:1000])
    facts = pa.table(fact_columns(artifact, *some)).select(["head", "relation", "tail"])
    pq.write_table(facts, triples := f"{next(fresh)}.parquet")
    pq.write_table(facts.select(["head", "relation"]), queries := f"{next(fresh)}.parquet")
    asked = ["kgtrain", "predict", ranked, "--queries", queries]
    yield (
        "predict, 1,000 queries",
        asked,
        lambda: kgtrain.predict_queries(run, queries),
        a_query * some.size,
        "products",
    )
    asked, askers = ["kgtrain", "predict", ranked, "--relation", relation], graph.pairs_of_relation.lengths[0]
    yield "predict, a relation", asked, lambda: kgtrain.missing_facts(run, relation), a_query * askers, "products"
    scoring = a_query * distinct_queries(some), "products"
    yield "score, 1,000 triples", ["kgtrain", "score", ranked, triples], lambda: kgtrain.score(run, triples), *scoring
    writing = 8 * width * graph.entities * copied, "writing"
    yield (
        "export",
        ["kgtrain", "export", ranked, "--out", next(fresh)],
        lambda: kgtrain.export(run, next(fresh)),
        *writing,
    )
    reporting = ["kgtrain", "report", ranked, "--out", f"{next(fresh)}.html"]
    yield "report", reporting, lambda: kgtrain.report([run], f"{next(fresh)}.html"), 2 * ranking[0], "products"


def shown(time):
    return f"{time:.2f} s" if time >= 0.1 else f"{1000 * time:.1f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=GRAPHS, metavar="DATASET")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rates, imports = machine(scratch), {"kgtrain": import_time("torch"), "kgprep": import_time("pyarrow.parquet")}
        print(f"{1e-9 / rates[0]:.0f} GFLOP/s; importing torch takes {shown(imports['kgtrain'])}")
        print(", ".join(f"{program} --help {shown(command(program, '--help')[0])}" for program in imports))
        for dataset in options.datasets:
            print(f"\n{dataset}\n")
            header("Feature", "Command", "Its ratio", "Peak", "Python", "Its ratio", "The limit")
            for name, line, call, limit, bound in features(dataset, scratch, rates):
                whole, peak = command(*line)
                if (inside := seconds(call)) < 3:  # the first call may load kernels
                    inside = seconds(call, 3 if inside < 1 else 1)
                ratios = (
                    ["–", "–"]
                    if limit is None
                    else [f"{whole / (limit + imports[line[0]]):.1f}x", f"{inside / limit:.1f}x" if limit else "–"]
                )
                row(name, shown(whole), ratios[0], f"{peak / 1e9:.2f} GB", shown(inside), ratios[1], bound)


if __name__ == "__main__":
    main()
