"""A seeded graph of any size, with typed relations, texts and power-law degrees, in Wikidata5M's file layout.

Each relation joins one type to another. Within a type, entities lie on a line, and most tails are drawn from a place
that follows from the head's, so there is something to learn. The rest are drawn by a Zipf law. One hub holds 5% of the
triples.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

SIZES = {  # entities, relations, triples
    "0.2m": (40_000, 40, 200_000),
    "yago": (123_182, 37, 1_089_040),
    "2m": (450_000, 200, 2_000_000),
    "wikidata": (4_594_485, 822, 20_624_575),
}
HUB_SHARE, LOCAL_SHARE, TYPES, HELD_OUT = 0.05, 0.6, 12, 5000


def triples(entities, relations, count, seed=0):
    """Distinct rows of head, relation and tail numbers, shuffled, and each entity's type."""
    rng = np.random.default_rng(seed)

    def zipf(sizes, exponent):
        """Ranks from 0, with a chance that falls as a power of the rank."""
        return (
            (1 + rng.random(len(sizes)) * ((sizes + 1.0) ** (1 - exponent) - 1)) ** (1 / (1 - exponent)) - 1
        ).astype(np.int64)

    weights = 1 / np.arange(1, TYPES + 1)
    bounds = np.append(0, np.cumsum(weights) / weights.sum() * entities).round().astype(np.int64)
    first, size = bounds[:-1], np.diff(bounds)
    head_type, tail_type = rng.choice(TYPES, relations, p=weights / weights.sum()), rng.integers(TYPES, size=relations)
    head_type[1 : TYPES + 1] = np.arange(TYPES)[: relations - 1]
    spacing, turn = 2 ** rng.integers(0, 7, relations), rng.random(relations)

    drawn = int(1.6 * count)
    relation = 1 + zipf(np.full(drawn, relations - 1), 0.8)
    relation[:entities] = np.minimum(
        np.repeat(np.arange(1, TYPES + 1), size), relations - 1
    )  # every entity is a head once
    heads, tails = size[head_type[relation]], size[tail_type[relation]]
    head = zipf(heads, 0.4) * 7919 % heads
    head[:entities] = np.arange(entities) - np.repeat(first, size)
    near = ((head / heads + turn[relation]) * tails + rng.normal(0, 4, drawn)).astype(np.int64)
    popular = (zipf(tails, 0.9) * 104_729 + relation) % tails
    tail = np.where(rng.random(drawn) < LOCAL_SHARE, near // spacing[relation] * spacing[relation] % tails, popular)
    rows = pl.DataFrame(
        {"head": first[head_type[relation]] + head, "relation": relation, "tail": first[tail_type[relation]] + tail}
    )
    in_hub = min(int(HUB_SHARE * count), entities - 1)
    hub = pl.DataFrame({"head": rng.choice(entities - 1, in_hub, replace=False)})
    hub = hub.with_columns(relation=pl.lit(0, pl.Int64), tail=pl.lit(entities - 1, pl.Int64))
    rows = pl.concat([hub, rows.unique(maintain_order=True).head(count - in_hub)])
    return rows[rng.permutation(rows.height)], np.repeat(np.arange(TYPES), size)


def write(folder, entities, relations, count, seed=0):
    """Into `folder`/wikidata5m, for `kgprep build --dataset wikidata5m --data-dir folder`."""
    rows, types = triples(entities, relations, count, seed)
    place = Path(folder, "wikidata5m")
    place.mkdir(parents=True, exist_ok=True)

    def save(name, table, *columns):
        table.select(c.alias(str(at)) for at, c in enumerate(columns)).write_csv(
            place / f"wikidata5m_{name}.txt", separator="\t", include_header=False
        )

    held = min(HELD_OUT, rows.height // 20)
    for split, part in (("valid", rows[:held]), ("test", rows[held : 2 * held]), ("train", rows[2 * held :])):
        save(
            f"transductive_{split}",
            part,
            pl.format("Q{}", "head"),
            pl.format("P{}", "relation"),
            pl.format("Q{}", "tail"),
        )
    things, links = pl.DataFrame({"type": types}).with_row_index("n"), pl.DataFrame({"n": range(relations)})
    save("entity", things, pl.format("Q{}", "n"), pl.format("thing {}", "n"))
    region, street = pl.col("n") // 4096, pl.col("n") // 64 % 64
    save(
        "text",
        things,
        pl.format("Q{}", "n"),
        pl.format("a thing of kind {} from region {}, street {}", "type", region, street),
    )
    save("relation", links, pl.format("P{}", "n"), pl.format("link {}", "n"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    write(options.folder, *SIZES[options.size], options.seed)


if __name__ == "__main__":
    main()
