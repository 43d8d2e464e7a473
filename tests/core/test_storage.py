"""Mapped columns, the manifest and atomic writing."""

import contextlib
import json
import os
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgprep
from kgcore import columns
from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, publish
from kgcore.errors import KGError
from kgcore.manifest import digest_of
from kgcore.schema import VIEWS
from toys import build_toy, frame, named


def mapped_file_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= address < high:
            return line.split()[-1]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_opening_copies_no_numeric_table():
    ring = [(f"e{n}", f"r{n % 3}", f"e{(n * 7 + 1) % 20_000}") for n in range(20_000)]
    kgprep.build(frame(ring), out="ring", train_on_all=True)
    arrow_before = pa.total_allocated_bytes()
    tracemalloc.start()
    artifact = Artifact("ring")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    arrays = [(name, array) for name, (part,) in artifact.parts.items() for array in part.values() if len(array)]
    assert sum(array.nbytes for _, array in arrays) > 20e6
    assert peak + pa.total_allocated_bytes() - arrow_before < 300e3
    for name, array in arrays:
        assert mapped_file_at(array.ctypes.data) == str(Path("ring", f"{name}.parquet").resolve())
        assert not array.flags.writeable


def test_polars_reads_every_table_as_it_is_mapped(toy):
    for name, table in toy.manifest.tables.items():
        read = pl.read_parquet(toy.path / table.parts[0].path)
        assert read.height == table.parts[0].rows > 0
        for column, values in toy.parts.get(name, [{}])[0].items():
            assert np.array_equal(read[column].to_numpy(), values)
    assert pl.read_parquet(toy.path / "entities.parquet")["id"].to_list() == toy.entities.ids


@pytest.mark.parametrize("rows", [0, 1, 7, 100_000])
def test_columns_round_trip(rows):
    written = {dtype: np.arange(rows).astype(dtype) * 3 for dtype in columns.PHYSICAL_TYPES}
    columns.write_columns(Path("t.parquet"), written)
    mapped = columns.map_columns(
        path := Path("t.parquet"), columns.map_file(path), {dtype: dtype for dtype in written}, rows
    )
    assert all(np.array_equal(mapped[name], values) for name, values in written.items())


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "compression": "none", "max_rows_per_page": 500}])
def test_a_rewritten_table_is_refused_not_misread(options):
    schema = pa.schema([pa.field("x", pa.int32(), nullable=False)])
    pq.write_table(pa.table({"x": range(1000)}, schema), "t.parquet", write_statistics=False, **options)
    with pytest.raises(KGError, match="not one plain page"):
        columns.map_columns(path := Path("t.parquet"), columns.map_file(path), {"x": "int32"}, 1000)


def test_large_peer_tables_are_cut_into_parts(toy, monkeypatch):
    monkeypatch.setattr(columns, "MAX_ROWS", 700)
    cut = build_toy("cut")
    assert len(cut.parts["peers_e_high"]) > 3
    assert cut.manifest.fingerprint == toy.manifest.fingerprint
    subjects = np.arange(toy.manifest.entities)[::-1]
    for view in VIEWS:
        assert np.array_equal(cut.peers(view, subjects, 7), toy.peers(view, subjects, 7))


def test_equal_inputs_give_equal_bytes_at_any_thread_count(toy):
    for threads in (1, 2, 3):
        again = build_toy(f"other/place{threads}", threads=threads)
        assert all((again.path / file.name).read_bytes() == file.read_bytes() for file in toy.path.iterdir())


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def rewrite(folder, table, column, value):
    """A wrong value, in a file whose digest the manifest vouches for."""
    values = {name: array.copy() for name, array in Artifact(folder).parts[table][0].items()}
    values[column][3] = value
    path = folder / f"{table}.parquet"
    with contextlib.suppress(KGError):  # a NaN never equals itself
        columns.write_columns(path, values)
    edit_manifest(folder, lambda m: m["tables"][table]["parts"][0].update(sha256=digest_of(path)))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "manifest.json").unlink(), "not an artifact"),
        (lambda f: (f / "manifest.json").write_text("{"), "damaged"),
        (lambda f: edit_manifest(f, lambda m: m.update(version=99)), "version 99.*Upgrade"),
        (lambda f: edit_manifest(f, lambda m: m["tables"]["train"]["parts"][0].update(path="../x.parquet")), "damaged"),
        (lambda f: (f / "anchors.parquet").unlink(), "anchors.parquet is damaged"),
        (lambda f: (f / "entities.parquet").write_bytes(b"PAR1"), "entities.parquet is damaged"),
        (lambda f: flip_a_bit(f / "train.parquet"), "train.parquet is damaged: its SHA-256"),
        (lambda f: flip_a_bit(f / "entities.parquet"), "entities.parquet is damaged"),
        (lambda f: os.truncate(f / "peers_e_high.parquet", 500), "peers_e_high.parquet is damaged"),
        (lambda f: os.truncate(f / "pairs.parquet", 0), "pairs.parquet is damaged: it is empty"),
        (lambda f: edit_manifest(f, lambda m: m["tables"].pop("pairs")), "lists no table 'pairs'"),
        (lambda f: edit_manifest(f, lambda m: m["tables"].pop("paths")), "its fingerprint"),
        (lambda f: edit_manifest(f, lambda m: m["settings"].update(entity_peers=7)), "its fingerprint"),
        (lambda f: edit_manifest(f, lambda m: m.update(entities=5)), "entities.parquet is damaged: it has 72 rows"),
        (lambda f: edit_manifest(f, lambda m: m["tables"]["train"]["parts"][0].update(rows=10**6)), "expected 1000000"),
        (lambda f: rewrite(f, "train", "tail", 10**6), "train.parquet is damaged: its tail column leaves the range"),
        (lambda f: rewrite(f, "anchor_offsets", "offset", 10**9), "its offset column leaves the range"),
        (lambda f: rewrite(f, "anchor_offsets", "offset", 0), "its offsets do not rise"),
        (lambda f: rewrite(f, "peers_e_first", "peer", -2), "its peer column leaves"),
        (lambda f: rewrite(f, "peers_er_high", "similarity", 1.5), "its similarity column leaves"),
        (lambda f: rewrite(f, "peers_er_high", "similarity", np.nan), "its similarity column leaves"),
        (lambda f: rewrite(f, "paths", "second", 99), "its second column leaves"),
    ],
)
def test_damage_is_named_and_never_trained_on(cli, toy, damage, message):
    damage(Path(shutil.copytree(toy.path, "copy")))
    for command in (["kgprep", "verify", "copy"], ["kgprep", "push", "copy", "store"], ["kgtrain", "run", "copy"]):
        assert re.search(message, cli(*command, fails=True))
    assert [path.name for path in Path().iterdir()] == ["copy"]


def test_verify_sees_values_that_the_fingerprint_does_not_stand_for(cli, toy):
    assert toy.manifest.fingerprint in cli("kgprep", "verify", toy.path)
    rewrite(Path(shutil.copytree(toy.path, "copy")), "paths", "reached", 12_345)
    assert "its values are not those" in cli("kgprep", "verify", "copy", fails=True)


def test_a_rebuild_does_not_disturb_an_open_artifact(toy):
    opened = build_toy("live")
    kgprep.build(frame([("a", "r", "b")]), out="live")
    opened.verify(deep=True)
    assert named(opened, "train") == named(toy, "train")
    assert named(Artifact("live"), "train") == {("a", "r", "b")}


def test_a_failed_write_leaves_the_old_result_and_no_debris():
    target = Path("folder", "target")
    (target / "inner").mkdir(parents=True)
    with pytest.raises(ZeroDivisionError), publish(target) as draft:
        draft.mkdir()
        raise ZeroDivisionError
    assert [path.name for path in Path("folder").rglob("*")] == ["target", "inner"]


def test_a_writer_killed_between_its_renames_is_undone():
    Path(".target.draft-x/old/inner").mkdir(parents=True)
    with pytest.raises(ZeroDivisionError), publish(Path("target")):
        raise ZeroDivisionError
    assert [path.name for path in Path().rglob("*")] == ["target", "inner"]


def test_a_second_writer_is_turned_away():
    with exclusive(Path("busy").resolve()), pytest.raises(KGError, match="another process"):
        build_toy("busy")
