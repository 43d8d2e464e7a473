"""Pushing and pulling, through a folder and through a real S3 server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import pytest
from pyarrow import fs

import kgprep
import kgtrain
from kgcore import store as stores
from kgcore.errors import KGError
from kgcore.store import Store
from toys import build_toy, debris, files_of, frame

SECRET = "testsecret"
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}


class Server:
    """SeaweedFS, with every port on loopback."""

    def __init__(self, folder):
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8)]
            ports = [each.getsockname()[1] for each in sockets]
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self.endpoint = f"127.0.0.1:{ports[0]}"
        self.command = [
            *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
            *(f"-filer.localSocket={folder}/f.sock", f"-s3.localSocket={folder}/s.sock"),
            *(f"-{name}={port}" for name, port in zip(names, ports)),
        ]

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, env=os.environ | KEYS, **quiet)
        options = {"endpoint_override": self.endpoint, "scheme": "http", "region": "us-east-1"}
        files = fs.S3FileSystem(access_key="test", secret_key=SECRET, allow_bucket_creation=True, **options)
        for _ in range(300):
            with suppress(OSError):
                files.create_dir("bucket")
                with files.open_output_stream("bucket/ready") as stream:
                    stream.write(b"yes" * 1000)
                return
            time.sleep(0.2)
        self.stop()
        pytest.fail("SeaweedFS did not start")

    def stop(self):
        self.process.kill()  # it takes half a minute to obey SIGTERM
        self.process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if shutil.which("weed") is None:
        pytest.skip("the S3 tests need SeaweedFS's `weed` on PATH; .ci/run shows how to install it")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (KEYS | {"no_proxy": "127.0.0.1"}).items():
            patch.setenv(name, value)
        (running := Server(tmp_path_factory.mktemp("s3"))).start()
        yield running
        running.stop()


@pytest.fixture
def s3(server):
    return f"s3://bucket/{uuid4().hex}?endpoint_override={server.endpoint}&scheme=http&region=us-east-1"


@pytest.fixture(params=["folder", "s3"])
def store(request):
    return "shared store" if request.param == "folder" else request.getfixturevalue("s3")


def within(store, reference):
    place, mark, options = store.partition("?")
    return f"{place}/{reference}{mark}{options}"


def test_a_round_trip_gives_the_same_bytes_and_sends_nothing_twice(cli, toy, store):
    assert cli("kgprep", "push", toy.path, store).strip() == f"toy@{toy.manifest.fingerprint}"
    assert Store(store).push(toy, "twin") == 0
    deeper = build_toy("deeper", hops=3)
    changed = sum(len(deeper.files[f"peers_{view}_high.parquet"]) for view in ("e", "er"))
    assert Store(store).push(deeper, "toy") == changed

    cli("kgprep", "pull", store, "toy")
    assert files_of("artifacts/toy") == files_of("deeper")
    cli("kgprep", "pull", store, f"toy@{toy.manifest.fingerprint[:8]}")
    assert files_of("artifacts/toy") == files_of(toy.path)
    listed = {
        (row["name"], row["fingerprint"]): row["latest"] for row in json.loads(cli("kgprep", "list", store, "--json"))
    }
    old, new = toy.manifest.fingerprint, deeper.manifest.fingerprint
    assert listed == {("toy", old): False, ("toy", new): True, ("twin", old): True}
    assert old[:12] in cli("kgprep", "list", store)


@pytest.mark.parametrize("damage", ["flipped", "short", "missing"])
def test_damage_in_the_store_is_never_pulled_and_can_be_repaired(cli, toy, store, damage):
    kgprep.push(toy, store)
    opened, part = Store(store), toy.manifest.tables["train"].parts[0]
    path, content = f"{opened.root}/files/{part.sha256}", bytes(toy.files[part.path])
    opened.files.delete_file(path)
    if damage != "missing":
        with opened.files.open_output_stream(path) as stream:
            stream.write(content[:50] if damage == "short" else content[:50] + b"\xfe" + content[51:])
    before = files_of(kgprep.build(frame([("a", "r", "b")]), out="mine").path)
    assert "train.parquet is missing or damaged" in cli("kgprep", "pull", store, "toy", "--out", "mine", fails=True)
    assert files_of("mine") == before
    kgprep.push(toy, store, repair=damage == "flipped")
    assert files_of(kgprep.pull(store, "toy", out="mine").path) == files_of(toy.path)
    assert not debris()


def test_two_writers_at_once_leave_both_whole(toy, store):
    versions = [toy, build_toy("other", hops=3)] * 2
    with ThreadPoolExecutor(4) as pool:
        references = list(pool.map(lambda artifact: kgprep.push(artifact, store, name="shared"), versions))
    for reference, artifact in zip(references, versions):
        assert files_of(kgprep.pull(store, reference).path) == files_of(artifact.path)
    assert sum(row["latest"] for row in kgprep.list_store(store)) == 1
    assert not Store(store)._within("incoming")


def test_a_server_stopped_mid_transfer_loses_nothing(cli, toy, server, s3, monkeypatch):
    kgprep.push(toy, s3)
    newer = build_toy("newer", hops=3)

    class Stopping(bytes):
        def __getitem__(self, span):
            if span.start:
                server.stop()
            return super().__getitem__(span)

    monkeypatch.setattr(stores, "CHUNK", 4096)
    newer.verify()
    whole, newer.files["peers_er_high.parquet"] = (content := newer.files["peers_er_high.parquet"]), Stopping(content)
    try:
        with pytest.raises(KGError, match=r"failed.*run the command again") as caught:
            kgprep.push(newer, s3, name="toy")
    finally:
        server.start()
    assert SECRET not in str(caught.value)
    assert files_of(kgprep.pull(s3, "toy", out="here").path) == files_of(toy.path)
    newer.files["peers_er_high.parquet"] = whole
    kgprep.push(newer, s3, name="toy")

    real = Store._chunks

    def chunks(self, part, held):
        for chunk in real(self, part, held):
            yield chunk
            if held is None:
                server.stop()

    try:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "_chunks", chunks)
            assert "failed" in cli("kgprep", "pull", s3, "toy", "--out", "here", fails=True)
    finally:
        server.start()
    assert files_of("here") == files_of(toy.path)
    assert files_of(kgprep.pull(s3, "toy", out="here").path) == files_of("newer")


def test_the_endpoint_may_come_from_the_environment(toy, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.endpoint}")
    address = f"s3://bucket/{uuid4().hex}?region=us-east-1"
    assert server.endpoint in str(Store(address).files.__reduce__())  # before anything is sent
    kgprep.push(toy, address)
    assert [row["name"] for row in kgprep.list_store(address)] == ["toy"]


def test_training_takes_a_store_address_through_the_cache(toy, store, monkeypatch):
    kgprep.push(toy, store)
    first = kgtrain.run(within(store, "toy"), epochs=1, dim=4)
    assert (first.path.name, first.record.artifact) == ("toy-complex", toy.manifest.fingerprint)
    (cached,) = Path("cache").rglob("train.parquet")
    cached.write_bytes(b"damaged")
    pinned = within(store, f"toy@{toy.manifest.fingerprint[:6]}")
    assert kgtrain.run(pinned, epochs=1, dim=4).record.finished
    monkeypatch.setattr(Store, "pull", None)
    assert kgtrain.run(pinned, epochs=1, dim=4).record.finished
    assert not any(SECRET.encode() in content for content in files_of(".").values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pull", "store", "toi"], "Did you mean 'toy'"),
        (["pull", "store", "../toy"], "unknown artifact"),
        (["pull", "store", "toy@0123456789"], "names no single artifact"),
        (["pull", "nowhere", "toy"], "holds no artifact"),
        (["pull", "store", "toy", "--out", "mine"], "mine exists and is not an artifact"),
        (["list", "nowhere"], "there is no store"),
        (["push", "TOY", "store", "--name", "../up"], "cannot name an artifact"),
        (["push", "TOY", "mine/notes.txt"], "the store mine/notes.txt failed"),
        (["push", "TOY", "strange://place"], "failed"),
        (["push", "TOY", f"s3://test:{SECRET}@bucket/x?endpoint_override=127.0.0.1:1"], "must not hold credentials"),
        (["list", f"s3://bucket/x?endpoint_override=127.0.0.1:1&secret_key={SECRET}"], "must not hold credentials"),
    ],
)
def test_errors_are_clear_and_lose_nothing(cli, toy, arguments, message):
    kgprep.push(toy, "store")
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    before = files_of(".")
    said = cli("kgprep", *(toy.path if argument == "TOY" else argument for argument in arguments), fails=True)
    assert message in said
    assert SECRET not in said
    assert files_of(".") == before
