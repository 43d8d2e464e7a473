"""The reader, on the forms in which people save a table."""

import csv
import gzip
import io
import tracemalloc
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgcore.errors import KGError
from kgcore.reading import files, typed
from kgcore.reading.delimited import parse_any, parse_regular
from kgcore.reading.grid import ReadOptions
from kgcore.reading.roles import CANDIDATES, ENTITIES, GRAPH, TRIPLES
from kgcore.reading.table import read_table
from toys import workbook, write

ROWS = [("Café Rémy", "sells", "007"), ("NA", "sells", "1e3"), ("007", "costs €", "NA")]
HEADER = ("head", "relation", "tail")


def lines(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def read(source, layout=GRAPH, **options):
    return [tuple(row.values()) for row in read_table(source, layout, ReadOptions(**options)).table.to_pylist()]


def parquet(table):
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "tabs": lines(ROWS, "\t"),
    "commas": lines(ROWS),
    "semicolons": lines([HEADER, *ROWS], ";"),
    "pipes": lines(ROWS, "|"),
    "no final newline": lines(ROWS).rstrip(),
    "crlf and bom": "\ufeff" + lines([HEADER, *ROWS], end="\r\n"),
    "old mac line ends": lines(ROWS, end="\r"),
    "utf-16": lines([HEADER, *ROWS], "\t", "\r\n").encode("utf-16"),
    "windows-1252": lines(ROWS, ";").encode("cp1252"),
    "gzip": gzip.compress(lines(ROWS, "\t").encode()),
    "excel's separator line": "sep=;\r\n" + lines(ROWS, ";"),
    "other header names": lines([("Subject", "PREDICATE", "Object"), *ROWS]),
    "header with one unknown name": lines([("Source ID", "how", "Target ID"), *ROWS]),
    "reordered": lines([("target", "source", "relation"), *((t, h, r) for h, r, t in ROWS)]),
    "neo4j": lines([(":START_ID(A)", ":END_ID(B)", ":TYPE", "since:int"), *((h, t, r, "") for h, r, t in ROWS)]),
    "provenance column": lines([("subject", "predicate", "object", "source"), *((*row, "web") for row in ROWS)]),
    "pandas index": lines([("", *HEADER), *((str(n), *row) for n, row in enumerate(ROWS))]),
    "r row names": lines([HEADER, *((str(n), *row) for n, row in enumerate(ROWS, 1))], "\t"),
    "empty first column": lines([("", *row) for row in ROWS]),
    "trailing separators": lines([(*row, "", "") for row in [HEADER, *ROWS]]),
    "titles": "Export, draft\n\n" + lines([HEADER, *ROWS]) + ",,\n",
    "repeated header": lines([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "padding": "\n  \n" + lines([[f" {cell}\u00a0" for cell in row] for row in ROWS], "\t") + "\t\t\n",
    "all quoted": lines([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]], ", "),
    "all quoted tabs": lines([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]], "\t"),
    "weights": lines([(*row, "0.5") for row in ROWS], "\t"),
    "parquet": parquet(pa.table(dict(zip(HEADER, zip(*ROWS))))),
    "workbook": workbook({"Facts": [("A title",), (), HEADER, *ROWS], "Sheet2": []}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    assert read(write("graph.dat", FORMS[form])) == ROWS


@pytest.mark.parametrize("library", [pl.DataFrame, pd.DataFrame, pa.table])
def test_frames(library):
    assert read(library(dict(zip(HEADER, map(list, zip(*ROWS)))))) == ROWS


def test_numbers_become_ids_without_loss():
    table = pa.table({"a": [2**53, 2**53 + 1], "b": pa.array([1, 2], pa.int16()), "c": [1e10, 2.5]})
    assert read(table) == [("9007199254740992", "1", "10000000000"), ("9007199254740993", "2", "2.5")]
    assert read(write("n.xlsx", workbook({"S": [HEADER, (1200, "r", "007")]}))) == [("1200", "r", "007")]
    assert read(pd.DataFrame({"head": [1, "x"], "relation": "r", "tail": pd.Categorical(["a", "b"])}))[0] == (
        "1",
        "r",
        "a",
    )


def test_quotes():
    assert read(write("a.csv", '"a, b",r,"say ""hi""\nagain"\n')) == [("a, b", "r", 'say "hi"\nagain')]
    assert read(write("a.tsv", '"open\tr\t7"\n"a" b\tr\t"c"\n')) == [('"open', "r", '7"'), ('"a" b', "r", "c")]
    assert read(write("b.tsv", 'a\tr\t"two\r\nlines"\r\nb\tr\t"a\ttab"\r\n')) == [
        ("a", "r", "two\nlines"),
        ("b", "r", "a\ttab"),
    ]


def test_data_that_looks_like_a_header_stays_data():
    rows = [("river", "source", "spring"), ("lake", "source", "river")]
    assert read(write("a.tsv", lines(rows, "\t"))) == rows


def test_options_settle_what_is_ambiguous():
    rows = [(f"d{n}", "binds", f"p{n}") for n in range(120)]
    write("a.csv", lines([("drug", "effect", "protein"), *rows]))
    with pytest.raises(KGError, match=r"line 1: .*--header or --no-header"):
        read("a.csv")
    assert len(read("a.csv", TRIPLES)) == 121
    assert read("a.csv", header=True) == rows
    assert len(read("a.csv", header=False)) == 121
    assert read("a.csv", columns={"head": "protein", "relation": "effect", "tail": "drug"})[0] == ("p0", "binds", "d0")
    assert read(write("b.csv", "x,a,r,b\ny,c,r,a\n"), columns={"head": "2", "relation": "3", "tail": "4"})[0] == (
        "a",
        "r",
        "b",
    )
    assert read(write("c.txt", "a,1;r,2;b\n"), separator="semicolon") == [("a,1", "r,2", "b")]
    assert read(write("d.tsv", "да\tr\tb\n".encode("koi8-r")), encoding="koi8-r") == [("да", "r", "b")]
    assert read(write("e.xlsx", workbook({"A": [("x",)], "B": ROWS})), sheet="B") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "a\tr\tb\n\nc\tr\n", "line 3: found 2 fields where 3 are needed"),
        ("a.csv", 'head,relation,tail\na,r,"two\nlines"\nb,,c\n', "line 4: the relation is empty"),
        ("a.csv", 'a,r,b\nb,r,"open\nc,r,d\n', "line 2: a quote is never closed"),
        ("a.csv", "a,r,b\nb,r,c\nAcme, Ltd.,r,d\n", "line 3: found 4 fields, not 3"),
        ("a.csv", "relation,x_id,x_name,y_id,y_name\nr,1,a,2,b\n", "line 1: .*x_id, x_name.*--column head=NAME"),
        ("a.csv", "source,target,weight\na,b,0.5\n", "line 1: cannot tell which column is the relation"),
        ("a.txt", "a,1;r,2;b\n", "comma or semicolon.*--separator"),
        ("a.tsv", "", "holds no triples"),
        ("a.csv", "head,relation,tail\n", "holds no triples"),
        ("a.tsv.gz", gzip.compress(b"a\tr\tb\n" * 99)[:-9], "cut short"),
        ("a.png", b"\x89PNG\0\0\0\x81\x8d", "not text"),
        ("a.parquet", b"PAR1 and no more", "damaged"),
        ("a.xlsx", b"PK\x03\x04 and no more", "not a readable workbook"),
        ("a.xlsx", workbook({"A": ROWS, "B": ROWS}), "several sheets.*--sheet"),
        ("a.xlsx", workbook({"A": [(), HEADER, ("a", "r", "b"), ("c", "r")]}), "row 4: the tail is empty"),
        ("a.nt", "<http://x/a> <http://x/r> <http://x/b> .\n<http://x/a b> <http://x/r> <http://x/b> .\n", "line 2"),
        ("a.tsv", f"a\tr\tb\n{'x' * 70_000}\tr\tb\n", "line 2: the head passes the limit"),
        ("a.tsv", "a\tr\tb" + "\t" * 3000, "line 1: .*limit of 2,000 fields"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_faults_name_the_place_and_the_cause(name, content, message):
    with pytest.raises(KGError, match=f"{name}.*{message}"):
        read(write(name, content))


@pytest.mark.parametrize(("piece", "message"), [(b"x", "4 MiB"), (b"a\tr\tb\n", "lines")])
def test_input_past_a_limit_is_refused_before_it_is_read(piece, message, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINES", 10**6)
    write("huge.tsv.gz", gzip.compress(piece * 2**22) * 1000)
    tracemalloc.start()
    with pytest.raises(KGError, match=message):
        read("huge.tsv.gz")
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("form", "reader"), [("parquet", typed.read_parquet), ("workbook", partial(typed.read_workbook, sheet=None))]
)
def test_packed_formats_are_refused_by_their_unpacked_size(form, reader, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(KGError, match="limit"):
        reader("a", FORMS[form])


def test_a_guessed_column_is_reported():
    assert read_table(write("a.csv", "source,target,how\na,b,r\n"), TRIPLES).notes == [
        "a.csv: column 'how' taken as the relation"
    ]


def test_rdf():
    turtle = """@prefix : <http://x/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :a a :Drug ; rdfs:label "Mittel"@de, "Remedy"@en-GB ; rdfs:comment "Once a day." ;
        :mass 3 ; :in [ :of <http://x/a> ] ."""
    write("a.ttl.gz", gzip.compress(("\ufeff" + turtle).encode()))
    rows = read_table("a.ttl.gz", TRIPLES)
    assert read("a.ttl.gz") == read("a.ttl.gz")
    assert len({end for head, _, tail in read("a.ttl.gz") for end in (head, tail)}) == 3 == rows.table.num_rows
    assert rows.texts.to_pylist() == [{"id": "http://x/a", "name": "Remedy", "description": "Once a day."}]
    assert "2 labels, 1 descriptions, 1 skipped" in rows.notes[0]


def test_entity_tables_and_lists():
    assert read(write("a.csv", "Kind,ID,Label\ndrug,01,A\n,02,\n"), ENTITIES) == [
        ("01", "A", None, "drug"),
        ("02", None, None, None),
    ]
    assert read(write("b.tsv", "01\tA\tabout, more\n02\tB\n"), ENTITIES) == [
        ("01", "A", "about, more", None),
        ("02", "B", None, None),
    ]
    assert read(write("c.txt", "grey cough\nfever, acute\n"), CANDIDATES) == [("grey cough",), ("fever, acute",)]
    assert read(write("d.csv", 'id,note\n"a, b",x\n'), CANDIDATES) == [("a, b",)]


@given(st.lists(st.tuples(*[st.text('ab ,;"\né', max_size=4)] * 3), min_size=1, max_size=5), st.sampled_from(",;"))
def test_the_fast_parser_agrees_with_the_slow_one(rows, separator):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    expected = [[cell.strip() for cell in column] for column in zip(*rows)]
    for parse in (parse_regular, parse_any):
        columns = parse("x", buffer.getvalue().encode(), separator, True)
        assert [[cell.strip() for cell in column.to_pylist()] for column in columns] == expected


@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=32), min_size=1), min_size=1, max_size=9))
def test_utf8_is_never_taken_for_another_encoding(words):
    text = ("a\t" + "\t".join(words)).encode()
    assert files.to_utf8(Path("x"), text, None)[0] == text
