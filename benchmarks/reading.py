"""Reading and splitting a large generated TSV file, beside Polars merely reading and encoding it, and beside PyKEEN."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from measure import header, in_own_process, row, seconds


def generate(path, triples):
    rng, entities = np.random.default_rng(0), triples // 10
    columns = {"Q": rng.integers(entities, size=triples), "P": rng.integers(200, size=triples)}
    frame = pl.DataFrame(columns | {"tail": (entities * rng.random(triples) ** 3).astype(int)})
    texts = (pl.format(prefix + "{}", name).alias(name) for prefix, name in zip("QPQ", frame.columns))
    frame.select(texts).write_csv(path, separator="\t", include_header=False)


def polars(path):
    def work():
        frame = pl.read_csv(path, separator="\t", has_header=False, infer_schema=False, quote_char=None)
        frame.select(pl.all().cast(pl.Categorical))

    return seconds(work)


def ours(path):
    from kgcore.reading.grid import ReadOptions
    from kgprep.numbering import number
    from kgprep.sources.files import UserFiles
    from kgprep.split import split_triples

    def work():
        raw = UserFiles({"train": path}, ReadOptions()).read()
        split_triples(number(raw.splits, []).splits["train"], 0.1, 0, [])

    return seconds(work)


def pykeen(path):
    from pykeen.triples import TriplesFactory

    return seconds(lambda: TriplesFactory.from_path(path).split([0.8, 0.1, 0.1], random_state=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triples", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        generate(path := Path(scratch, "triples.tsv"), parser.parse_args().triples)
        mine = in_own_process(ours, path)
        header("Program", "Seconds", "kgprep's time over it")
        row("kgprep: read, check, number and split", f"{mine:.1f}", "")
        for label, peer in [("Polars: read and dictionary-encode", polars), ("PyKEEN: read, number and split", pykeen)]:
            theirs = in_own_process(peer, path)
            row(label, f"{theirs:.1f}", f"{mine / theirs:.2f}")
