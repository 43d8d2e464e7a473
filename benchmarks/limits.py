"""What this machine could do at best, in seconds. A limit counts only products, hashing and moving bytes."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from measure import seconds


class Machine:
    def __init__(self, scratch):
        a, b, content = torch.randn(2048, 512), torch.randn(512, 8192), os.urandom(2**26)

        def write():
            with Path(scratch, "bytes").open("wb") as file:
                file.write(content)
                os.fsync(file.fileno())

        self.flop = min(seconds(lambda: a @ b) for _ in range(9)) / (2 * 2048 * 512 * 8192)
        self.hashed = seconds(lambda: hashlib.sha256(content), 3) / len(content)
        self.written = seconds(write, 3) / len(content)
        self.imports = {"kgtrain": self._importing("torch"), "kgprep": self._importing("pyarrow.parquet")}

    @staticmethod
    def _importing(module):
        return seconds(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True), 5)

    @staticmethod
    def reading(numbers):
        table = torch.randn(numbers)
        return seconds(table.sum, 9)

    def products_of(self, work):
        """Those that it performs, where no formula says which it needs."""
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops() * self.flop
