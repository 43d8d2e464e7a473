"""The stage cache. The artifact that a build replaces is its cache: a table whose inputs are unchanged is copied."""

import logging
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa

from kgcore.artifact import Artifact
from kgcore.errors import KGError
from kgcore.manifest import code_digest, digest_of_value
from kgcore.writer import Writer

log = logging.getLogger("kgcomplete")


class Stages:
    def __init__(self, folder: Path) -> None:
        self.keys: dict[str, str] = {}
        self.earlier: Artifact | None = None
        # Any change to the code or its libraries might change a table, so it ends every reuse.
        self._code = code_digest(__file__), pa.__version__, pl.__version__
        with suppress(KGError):
            self.earlier = Artifact(folder)

    def declare(self, stage: str, *inputs: object) -> str:
        self.keys[stage] = digest_of_value([self._code, stage, inputs])
        return self.keys[stage]

    def _unchanged(self, stage: str) -> Artifact | None:
        same = self.earlier and stage in self.keys and self.earlier.manifest.stages.get(stage) == self.keys[stage]
        return self.earlier if same else None

    def whole_build(self) -> Artifact | None:
        """The earlier artifact, if it is undamaged and this build would only make it again."""
        with suppress(KGError):
            if earlier := self._unchanged("build"):
                earlier.verify()
                return earlier
        return None

    def reuse(self, table: str, writer: Writer) -> bool:
        earlier = self._unchanged(table)
        if not (earlier and all(map(earlier.is_whole, earlier.manifest.tables[table].parts))):
            return False
        writer.copy(table, earlier)
        log.info("%s is unchanged", table)
        return True
