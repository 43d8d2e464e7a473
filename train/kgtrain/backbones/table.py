"""A learned vector for each entity or relation. A large table gets sparse gradients."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.ragged import Array
from kgtrain.hardware import to_device

SPARSE_FROM_ROWS = 1000  # a smaller table is cheaper to update whole


class Table(nn.Module):
    def __init__(self, kind: Literal["entities", "relations"], weight: Tensor, read_whole: bool = False) -> None:
        """`read_whole` says that every step uses all of it, besides the rows that it looks up."""
        super().__init__()
        self.kind, self.read_whole = kind, read_whole
        self.weight = nn.Parameter(weight)

    def forward(self, ids: Array | Tensor) -> Tensor:
        rows = ids if isinstance(ids, Tensor) else to_device(ids, self.weight.device)
        # Adding a sparse gradient to a dense one would make the host wait for a GPU.
        sparse = len(self.weight) >= SPARSE_FROM_ROWS and (self.weight.is_cpu or not self.read_whole)
        return F.embedding(rows, self.weight, sparse=sparse)


def tables_of(model: nn.Module) -> dict[str, Table]:
    """By the name of their weights."""
    return {f"{name}.weight": table for name, table in model.named_modules() if isinstance(table, Table)}
