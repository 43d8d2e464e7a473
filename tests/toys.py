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


def family_triples(prefix="", seed=0, families=60):
    """Siblings share their parents and a town, and parents are married: rules that a path can state."""
    rng, triples = random.Random(seed), set()
    for family in range(families):
        mother, father, town = f"{prefix}m{family}", f"{prefix}f{family}", f"{prefix}town{rng.randrange(12)}"
        children = [f"{prefix}c{family}-{n}" for n in range(rng.randint(2, 4))]
        triples |= {(mother, "married", father), (father, "married", mother), (mother, "lives_in", town)}
        for child in children:
            triples |= {(child, "mother", mother), (child, "father", father), (child, "lives_in", town)}
            triples |= {(child, "sibling", other) for other in children if other != child}
    return sorted(triples)


def build_families(out, prefix="", test=slice(100, 200), **options):
    """With a split by triple, so that validation holds linked pairs."""
    import kgprep

    triples = family_triples(prefix, len(prefix))
    random.Random(0).shuffle(triples)
    return kgprep.build(frame(triples[200:]), valid=frame(triples[:100]), test=frame(triples[test]), out=out, **options)


def labelled_graph(seed=0, people=120):
    """Triples, and labels that show only two hops away: people write papers, whose topics are in their field."""
    rng, triples, labels = random.Random(seed), set(), []
    for person in range(people):
        labels.append((f"p{person}", COLOURS[person % 3]))
        for paper in (f"paper{person}-{n}" for n in range(2)):
            triples |= {(f"p{person}", "wrote", paper), (paper, "about", f"topic{person % 3}-{rng.randrange(2)}")}
    return sorted(triples), labels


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


def contexts_by_walking(triples, entities, hops):
    edges = defaultdict(set)
    for head, relation, tail in triples:
        edges[head].add((2 * relation, tail))
        edges[tail].add((2 * relation + 1, head))

    def walks(entity, length):
        return {(entity,)} if not length else {(r, *rest) for r, t in edges[entity] for rest in walks(t, length - 1)}

    pairs = sorted({(entity, relation) for entity in list(edges) for relation, _ in edges[entity]})
    found = {}
    for order, length in (("first", 1), ("high", hops)):
        of_entity = found[f"e_{order}"] = [walks(entity, length) for entity in range(entities)]
        found[f"er_{order}"] = [{walk[1:] for walk in of_entity[e] if walk[0] == r} for e, r in pairs]
    return found


def contexts_of(artifact):
    head, relation, tail = artifact.triples("train")
    triples = zip(head.tolist(), (relation // 2).tolist(), tail.tolist())
    return contexts_by_walking(triples, artifact.manifest.entities, artifact.manifest.settings.hops)


def simple_walks(tails, head, steps):
    """Each walk along `steps` that visits no entity twice, with its chance. `tails` is what `answers` gives."""
    walks = [((head,), 1.0)]
    for step in steps:
        walks = [
            ((*walk, tail), chance / len(tails[walk[-1], step]))
            for walk, chance in walks
            for tail in tails.get((walk[-1], step), ())
            if tail not in walk
        ]
    return walks


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def debris(folder="."):
    """Hidden files, but for locks, which stay."""
    return [path for path in Path(folder).rglob(".*") if path.suffix != ".lock"]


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
