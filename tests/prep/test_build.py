"""Splitting, the build summary, and the kgprep commands."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgprep
from kgcore.errors import KGError
from kgcore.schema import SPLITS
from kgprep.numbering import number
from kgprep.split import split_triples
from toys import frame, named, toy_triples, write


@given(
    st.sets(
        st.tuples(st.sampled_from("abcdefghij"), st.sampled_from("rst"), st.sampled_from("abcdefghij")), min_size=1
    ),
    st.sampled_from([0.1, 0.3, 0.49]),
    st.integers(0, 5),
)
def test_split_keeps_pairs_together_and_every_id_in_train(triples, share, seed):
    whole = number({"train": frame(triples).to_arrow()}, []).splits["train"]
    parts = [set(zip(*part)) for part in split_triples(whole, share, seed, []).values()]
    assert set().union(*parts) == set(zip(*whole))
    pairs = [{frozenset((head, tail)) for head, _, tail in part} for part in parts]
    assert sum(map(len, pairs)) == len(set().union(*pairs))
    assert set().union(*pairs[0]) == {*whole.head, *whole.tail}
    assert {relation for _, relation, _ in parts[0]} == set(whole.relation)
    assert bool(parts[1]) == bool(parts[2])


def test_split_has_the_asked_size_and_follows_the_seed():
    rng = random.Random(0)
    triples = frame({(f"a{rng.randrange(100)}", "r", f"b{rng.randrange(100)}") for _ in range(2000)})
    one, other = (kgprep.build(triples, out=f"s{seed}", holdout=0.2, seed=seed) for seed in (0, 1))
    assert one.manifest.triples["valid"] == one.manifest.triples["test"] == int(0.2 * triples.height)
    assert named(one, "test") != named(other, "test")


def test_sparse_and_tiny_graphs_still_build():
    chain = [(f"e{n}", "next", f"e{n + 1}") for n in range(300)]
    assert any("shrunk" in note for note in kgprep.build(frame(chain), out="a", holdout=0.4).manifest.notes)
    tiny = kgprep.build(frame(chain[:1]), out="b").manifest
    assert tiny.triples == {"train": 1, "valid": 0, "test": 0}
    assert any("too small" in note for note in tiny.notes)
    assert (
        kgprep.build(frame(chain), test=frame([("e0", "next", "e9")]), out="c", train_on_all=True).manifest.triples[
            "train"
        ]
        == 301
    )


def test_the_summary_reports_what_was_found_and_inspect_repeats_it(cli):
    mirrored = [f"{a}\tadjoins\t{b}" for a in "abcd" for b in "abcd" if a != b]
    inverse = [line for a in "abcd" for line in (f"{a}\tin\tx", f"x\thas\t{a}")]
    write("train.tsv", "\n".join([*mirrored, *inverse, inverse[0], "a\tis\ta"]))
    write("test.tsv", "a\tin\tx\nnew\tin\tx\nb\tis\ta\n")
    write("names.csv", "id,name\na,Ash\na,Ash\nzz,Unused\n")
    built = cli("kgprep", "build", "train.tsv", "--test", "test.tsv", "--entities", "names.csv", "--out", "g")
    for note in [
        "1 repeated triples merged in train",
        "1 test triples are also in train",
        "1 symmetric relations: adjoins",
        "inverse relations: has and in",
        "1 self loops",
        "1 of 2 test triples use 1 entities and 0 relations",
        "1 of 2 test triples join two entities that train already links",
        "1 have a name",
        "1 repeated rows merged",
        "left out, such as 'zz'",
    ]:
        assert note in built
    assert cli("kgprep", "inspect", "g") in built
    summary = json.loads(cli("kgprep", "inspect", "g", "--json"))
    assert (summary["entities"], summary["relations"], len(summary["fingerprint"])) == (6, 4, 64)
    assert summary["triples"] == {"train": 21, "valid": 0, "test": 2}


def test_conflicting_descriptions_name_both_lines():
    write("names.csv", "id,name\na,Ash\nb,Beech\na,Alder\n")
    with pytest.raises(KGError, match="line 4: 'a' was already described, differently, on line 2"):
        kgprep.build(frame([("a", "r", "b")]), entities="names.csv", out="g")


def test_neighbors(cli):
    write("g.tsv", "a\tr\tx\na\tr\ty\nb\tr\tx\nc\ts\tx\nc\ts\ty\n")
    cli("kgprep", "build", "g.tsv")

    def peers(*arguments):
        found = json.loads(cli("kgprep", "neighbors", "artifacts/g", *arguments, "--json"))
        return [(peer["entity"], peer["relation"], peer["similarity"]) for peer in found]

    assert peers("a") == [("b", None, 0.5)]
    assert peers("a", "--relation", "r") == [("c", "s", 1), ("b", "r", 0.5)]
    assert peers("a", "--order", "high", "-k", 1) == [("b", None, 1)]
    assert peers("x", "--relation", "r", "--inverse") == [("y", "r", 0.5)]
    assert "--inverse" in cli("kgprep", "neighbors", "artifacts/g", "x", "--relation", "r", fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "absent.tsv"], "absent.tsv: there is no such file"),
        (["build", "--dataset", "fb15k-237"], "Did you mean 'fb15k237'"),
        (["build", "--dataset", "umls", "--data-dir", "mine"], "mine/umls/train.txt: there is no such file"),
        (["build"], "either a file"),
        (["build", "g.tsv", "--hops", "9"], "--hops must be from 2 to 4"),
        (["build", "g.tsv", "--column", "haed=x"], "Did you mean 'head'"),
        (["build", "g.tsv", "--out", "mine"], "not an artifact, so it was left alone"),
        (["build", "g.tsv", "--out", "g.tsv"], "not an artifact, so it was left alone"),
        (["build", "bad.tsv", "--out", "g"], "bad.tsv, line 2"),
        (["inspect", "mine"], "mine is not an artifact"),
        (["neighbors", "g", "red-twon"], "Did you mean 'red-town'"),
    ],
)
def test_errors_are_clear_and_lose_nothing(cli, arguments, message):
    write("g.tsv", "".join("\t".join(triple) + "\n" for triple in toy_triples()))
    write("bad.tsv", "a\tr\tb\nc\tr\n")
    Path("mine").mkdir()
    write("mine/notes.txt", "precious")
    kgprep.build("g.tsv", out="g")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert message in cli("kgprep", *arguments, fails=True)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_rebuild_never_deletes_files_put_into_an_artifact():
    triples = frame(toy_triples())
    kgprep.build(triples, out="g")
    write("g/notes.txt", "precious")
    with pytest.raises(KGError, match=r"notes\.txt"):
        kgprep.build(triples, out="g")
    assert sum(kgprep.inspect("g").triples[split] for split in SPLITS) == triples.height
