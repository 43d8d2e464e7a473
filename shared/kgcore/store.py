"""A store of artifacts, in a shared folder or an object store. docs/sharing.md describes the layout."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, TypedDict
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from kgcore.artifact import Artifact
from kgcore.atomic import exclusive, publish
from kgcore.errors import KGError, unknown
from kgcore.manifest import MANIFEST, Manifest, Part, decode_manifest, digest_of
from kgcore.writer import check_replaceable

NAME = r"\w[\w.-]{0,99}"
FEWEST_DIGITS = 6  # of a fingerprint
CHUNK = 2**23
LATEST, ATTEMPTS = "latest", 5


class Stored(TypedDict):
    name: str
    fingerprint: str
    latest: bool  # what the bare name stands for
    entities: int
    triples: int
    bytes: int


def is_remote(address: str | Path) -> bool:
    return "://" in str(address)


class Store:
    def __init__(self, address: str | Path) -> None:
        self.shown = str(address).partition("?")[0]
        if not is_remote(address):
            self.files, self.root = fs.LocalFileSystem(), Path(address).absolute().as_posix()
            return
        url = urlsplit(str(address))
        options = dict(parse_qsl(url.query))
        in_options = any(word in key.lower() for key in options for word in ("key", "secret", "token", "sig"))
        if in_options or (url.scheme == "s3" and "@" in self.shown) or url.password:
            raise KGError(
                "a store's address must not hold credentials, which would end up in logs. Put them in the environment "
                "(AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY) or in ~/.aws/credentials."
            )
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if url.scheme == "s3" and endpoint:  # not every pyarrow reads these, and it would then call AWS
            options.setdefault("endpoint_override", endpoint)
        with self._errors():
            self.files, self.root = fs.FileSystem.from_uri(self.shown + f"?{urlencode(options)}" * bool(options))
        self.root = self.root.rstrip("/")

    def push(self, artifact: Artifact, name: str, repair: bool = False) -> int:
        """Return the bytes sent. The files go first, then the manifest, then the name that points to it."""
        if not re.fullmatch(NAME, name):
            raise KGError(f"{name!r} cannot name an artifact. Give --name with letters, digits, dots and dashes.")
        artifact.verify()
        sent, fingerprint = 0, artifact.manifest.fingerprint
        with self._errors():
            for folder in ("files", "incoming", f"names/{name}"):
                if self.files.type_name == "local":  # an object store has no folders
                    self.files.create_dir(f"{self.root}/{folder}")
            for part in artifact.manifest.parts():
                content = artifact.files[part.path]
                if repair or self._info(f"files/{part.sha256}").size != len(content):
                    self._put(f"files/{part.sha256}", content, part.sha256)
                    sent += len(content)
                self._clear_drafts(part.sha256)
            tag = sha256(name.encode()).hexdigest()
            self._put(f"names/{name}/{fingerprint}.json", artifact.files[MANIFEST], tag)
            self._put(f"names/{name}/{LATEST}", fingerprint.encode(), tag)
            self._clear_drafts(tag)
        return sent

    def find(self, reference: str) -> tuple[Manifest, bytes]:
        """The manifest of NAME or NAME@FINGERPRINT, where the start of a fingerprint will do."""
        name, _, wanted = reference.partition("@")
        with self._errors():
            if not (re.fullmatch(NAME, name) and (versions := self._versions(name))):
                if not (names := self._names()):
                    raise KGError(f"{self.shown} holds no artifact. Check the address, or `kgprep push` one.")
                raise unknown("artifact", name, names)
            wanted = wanted or self._latest(name) or versions[0]
            found = [version for version in versions if version.startswith(wanted)]
            if len(found) != 1 or len(wanted) < FEWEST_DIGITS:
                raise KGError(
                    f"{name}@{wanted} names no single artifact in {self.shown}. Give {FEWEST_DIGITS} or more digits "
                    f"of one of: {', '.join(version[:12] for version in versions)}."
                )
            text = self._read(f"names/{name}/{found[0]}.json")
        manifest = decode_manifest(text, f"{name}@{found[0][:12]} in {self.shown}")
        if manifest.fingerprint != found[0]:
            raise KGError(f"{name}@{found[0][:12]} in {self.shown} holds another artifact's manifest. Push it again.")
        return manifest, text

    def pull(self, manifest: Manifest, text: bytes, folder: Path, wait: bool = False) -> Artifact:
        """Files that `folder` already holds are not fetched again."""
        check_replaceable(folder)
        with exclusive(folder.resolve(), wait), publish(folder) as draft:
            check_replaceable(folder)
            draft.mkdir()
            for part in manifest.parts():
                held = folder / part.path
                with (draft / part.path).open("wb") as file:
                    self._fetch(part, held if held.is_file() and digest_of(held) == part.sha256 else None, file)
            (draft / MANIFEST).write_bytes(text)
            Artifact(draft).verify(deep=True)
        return Artifact(folder)

    def contents(self) -> list[Stored]:
        found = []
        with self._errors():
            if self._info("").type == fs.FileType.NotFound:
                raise KGError(f"there is no store at {self.shown}. Check the address, or `kgprep push` to make one.")
            sizes = {info.base_name: info.size for info in self._within("files")}
            for name in self._names():
                latest = self._latest(name)
                for version in self._versions(name):
                    manifest = decode_manifest(self._read(f"names/{name}/{version}.json"), f"{name}@{version[:12]}")
                    found.append(
                        Stored(
                            name=name,
                            fingerprint=version,
                            latest=version == latest,
                            entities=manifest.entities,
                            triples=sum(manifest.triples.values()),
                            bytes=sum(sizes.get(part.sha256, 0) for part in manifest.parts()),
                        )
                    )
        return found

    def _put(self, path: str, content: bytes | memoryview, tag: str) -> None:
        """Under a draft's name first: a stream that fails still leaves an object, cut short."""
        for attempts_left in reversed(range(ATTEMPTS)):
            draft = f"{self.root}/incoming/{tag}.{uuid4().hex}"
            try:
                with self.files.open_output_stream(draft, compression=None) as stream:
                    for start in range(0, len(content), CHUNK):
                        stream.write(content[start : start + CHUNK])
                return self.files.move(draft, f"{self.root}/{path}")
            except OSError:
                # Another writer, having put the same thing in place, may have cleared this draft away.
                if not attempts_left or self._info(path).type == fs.FileType.NotFound:
                    with suppress(OSError):
                        self.files.delete_file(draft)
                    raise

    def _clear_drafts(self, tag: str) -> None:
        for info in self._within("incoming"):
            if info.base_name.startswith(tag):
                with suppress(OSError):
                    self.files.delete_file(info.path)

    def _fetch(self, part: Part, held: Path | None, into: BinaryIO) -> None:
        digest = sha256()
        for chunk in self._chunks(part, held):
            digest.update(chunk)
            into.write(chunk)
        if digest.hexdigest() != part.sha256:
            raise self._damaged(part)

    def _chunks(self, part: Part, held: Path | None) -> Iterator[bytes]:
        with self._errors():
            if held is None and self._info(f"files/{part.sha256}").type != fs.FileType.File:
                raise self._damaged(part)
            with (
                held.open("rb") if held else self.files.open_input_stream(f"{self.root}/files/{part.sha256}") as stream
            ):
                while chunk := stream.read(CHUNK):
                    yield chunk

    def _damaged(self, part: Part) -> KGError:
        return KGError(
            f"{part.path} is missing or damaged in {self.shown}, so nothing was pulled. "
            "Where the artifact is whole, run `kgprep push --repair`."
        )

    def _info(self, path: str) -> fs.FileInfo:
        return self.files.get_file_info(f"{self.root}/{path}".rstrip("/"))

    def _within(self, folder: str) -> list[fs.FileInfo]:
        return self.files.get_file_info(fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True))

    def _read(self, path: str) -> bytes:
        with self.files.open_input_stream(f"{self.root}/{path}", compression=None) as stream:
            return stream.read()

    def _names(self) -> list[str]:
        return sorted(info.base_name for info in self._within("names") if self._versions(info.base_name))

    def _versions(self, name: str) -> list[str]:
        names = (info.base_name for info in self._within(f"names/{name}"))
        return sorted(found[:-5] for found in names if re.fullmatch(r"[0-9a-f]{64}\.json", found))

    def _latest(self, name: str) -> str | None:
        path = f"names/{name}/{LATEST}"
        return self._read(path).decode(errors="replace").strip() if self._info(path).is_file else None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise KGError(
                f"the store {self.shown} failed: {str(error).rstrip('.')}. Nothing in it was lost. Check its address, "
                "space and credentials, and run the command again."
            ) from None
