"""Small graphs and a tiny random encoder for the tests."""

import os
import random
import string
from collections import defaultdict
from pathlib import Path

from kgcore.artifact import Artifact

COLOURS = ["red", "green", "blue", "grey", "pink", "gold"]


def toy_triples(prefix="", seed=0):
    """People of one colour live in its town, mostly know each other, and like its dishes."""
    rng, triples = random.Random(seed), set()
    for person in range(48):
        colour, own = COLOURS[person % 6], f"{prefix}p{person}"
        triples.add((own, "lives_in", f"{prefix}{colour}-town"))
        triples |= {(own, "likes", f"{prefix}{colour}-dish{dish}") for dish in rng.sample(range(3), 2)}
        triples |= {
            (own, "knows", f"{prefix}p{other}") for other in rng.sample(range(person % 6, 48, 6), 3) if other != person
        }
    return sorted(triples)


def frame(triples):
    import polars as pl

    return pl.DataFrame(list(triples), ["head", "relation", "tail"], orient="row")


def build_toy(out, prefix="", **options):
    if not prefix and (prebuilt := os.environ.get("KG_TOY_ARTIFACT")):  # for a GPU machine without Polars
        return Artifact(prebuilt)
    import polars as pl

    import kgprep

    rows = [
        (f"{prefix}p{n}", f"person {n}", f"a {COLOURS[n % 6]} person" + " who talks" * (n % 13), "person")
        for n in range(48)
    ]
    rows += [(f"{prefix}{colour}-town", f"{colour} town", None, "town") for colour in COLOURS]
    rows += [(f"{prefix}{c}-dish{n}", f"{c} dish", f"{c} dish number {n}", "dish") for c in COLOURS for n in range(3)]
    entities = pl.DataFrame(rows, ["id", "name", "description", "type"], orient="row")
    return kgprep.build(frame(toy_triples(prefix, len(prefix))), entities=entities, out=out, **options)


def named(artifact, split):
    entities, relations = artifact.entities.ids, artifact.relations.ids
    return {(entities[h], relations[r // 2], entities[t]) for h, r, t in zip(*artifact.triples(split))}


def answers(artifact, splits=("train",)):
    """(head, relation) -> tails, by row number and with inverses."""
    tails = defaultdict(set)
    for split in splits:
        for head, relation, tail in zip(*(column.tolist() for column in artifact.triples(split))):
            tails[head, relation].add(tail)
            tails[tail, relation + 1].add(head)
    return tails


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def save_tiny_bert(folder, layers=4, dropout=0.1):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = [*COLOURS, "person", "town", "dish", "number", "who", "talks", "inverse", "lives", "in", "likes", "knows"]
    letters = [*string.ascii_lowercase, *string.digits]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", *words, *letters, *(f"##{c}" for c in letters)]
    BertTokenizer({token: number for number, token in enumerate(vocabulary)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": layers}
    noise = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout, "initializer_range": 0.2}
    BertModel(BertConfig(vocab_size=len(vocabulary), max_position_embeddings=128, **sizes, **noise)).save_pretrained(
        folder
    )
    return str(folder)


def workbook(sheets):
    """The bytes of an xlsx file, from sheet name -> rows."""
    import io

    import xlsxwriter

    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, cells in enumerate(rows):
                sheet.write_row(number, 0, cells)
    return buffer.getvalue()
