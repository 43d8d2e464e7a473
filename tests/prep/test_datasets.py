"""Named datasets, from a data folder and from a loopback server."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import kgprep
from kgcore.errors import KGError
from kgprep.sources import download
from kgprep.sources.named import freebase_phrase, read_dataset
from toys import named


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `server.files` by their paths under the download host, and lists each request in `server.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            content = self.server.files.get(self.path[1:])
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.asked = {}, []
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("KG_DATA_MIRROR", f"http://127.0.0.1:{served.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.delenv("KG_DATA_DIR", raising=False)
        yield served
        served.shutdown()


def serve_kinship(server, monkeypatch):
    contents = {f"kinship/{split}.txt": f"a\t{split}\tb\n".encode() for split in ("train", "valid", "test")}
    server.files |= {download.origin(name): content for name, content in contents.items()}
    monkeypatch.setattr(download, "checksums", lambda: {n: hashlib.sha256(c).hexdigest() for n, c in contents.items()})


def test_a_dataset_downloads_once(server, monkeypatch):
    serve_kinship(server, monkeypatch)
    for _ in range(2):
        assert named(kgprep.build(dataset="kinship"), "test") == {("a", "test", "b")}
    assert len(server.asked) == 3
    assert server.asked[0].endswith("/src/pykeen/datasets/kinships/train.txt")


@pytest.mark.parametrize(("content", "cause"), [(b"x\ty\tz\n", "SHA256"), (None, "404")])
def test_a_bad_download_is_not_kept(server, monkeypatch, content, cause):
    serve_kinship(server, monkeypatch)
    server.files[download.origin("kinship/train.txt")] = content
    with pytest.raises(KGError, match=f"{cause}.*--data-dir"):
        kgprep.build(dataset="kinship")
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_converted_downloads(server):
    for name, original, converted in [
        ("fb15k237/entity2textlong.txt", "/m/a\tAsh -- A tree -- tall.\n/m/b\tBare\n", "/m/a\tA tree -- tall.\n"),
        ("wiki27k/relation2text.txt", '{"P17": "country"}', "P17\tcountry\n"),
    ]:
        server.files[download.origin(name)] = original.encode()
        assert download.locate(name, None).read_text() == converted


def test_every_dataset_downloads_to_the_same_triples(data_dir, server):
    for name in download.checksums():
        server.files[download.origin(name)] = (data_dir / name).read_bytes()
    server.files[download.origin("fb15k237/entity2textlong.txt")] = b"/m/06rf7\tA name -- A state.\n"
    server.files[download.origin("wiki27k/relation2text.txt")] = b'{"P17": "country"}'
    for dataset in kgprep.datasets()[1:]:
        fetched, local = read_dataset(dataset.name, None), read_dataset(dataset.name, data_dir)
        assert all(fetched.splits[split].equals(triples) for split, triples in local.splits.items())


def test_every_link_prediction_folder_is_a_dataset(data_dir):
    folders = {path.parent.name for pattern in ("*/*train.txt", "*/*.sif.gz") for path in data_dir.glob(pattern)}
    assert folders | {"brick"} == {dataset.name for dataset in kgprep.datasets()}


def test_benchmark_texts_and_faults(data_dir):
    wordnet = kgprep.build(dataset="wn18rr_v1", data_dir=data_dir)
    assert wordnet.manifest.triples == {"train": 5410, "valid": 630, "test": 638}
    assert all(len(id_) == 8 and "_" not in name for id_, name in zip(wordnet.entities.ids, wordnet.entities.names))
    notes = "\n".join(kgprep.build(dataset="wiki27k", data_dir=data_dir).manifest.notes)
    for note in ("217 repeated", "22 valid triples are also in train", "18 test triples are also in train"):
        assert note in notes


def test_freebase_phrase():
    relation = "/soccer/football_team/current_roster./soccer/football_roster_position/position"
    assert freebase_phrase(relation) == "position football roster position current roster football team soccer"


def test_brick(cli):
    brick = kgprep.build(dataset="brick")
    assert 1800 < brick.manifest.entities < 2000
    assert 7500 < sum(brick.manifest.triples.values()) < 8000
    assert brick.entities.ids[brick.entities.find("Air Temperature Sensor")] == "brick:Air_Temperature_Sensor"
    assert not any("symmetric" in note or "inverse" in note for note in brick.manifest.notes)
    assert "brick" in cli("kgprep", "datasets")
