"""Texts laid end to end, so that only attention sees padding. On a GPU in bfloat16, it does not either."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kgcore.ragged import Array, offsets_of
from kgtrain.hardware import to_device_together

# Architectures whose tokens meet only in attention, and whether their positions start after the padding id.
AFTER_PADDING = {"bert": False, "distilbert": False, "electra": False, "roberta": True, "xlm-roberta": True}
IMPLEMENTATION = "kgcomplete_packed"
MOST_FLASH_WIDTH = 128  # of a head


class Packing(NamedTuple):
    """The way between a padded grid [texts, longest] and its real tokens in one row."""

    cells: Tensor  # [tokens]; each one's place in the flattened grid
    grid: Tensor  # [texts, longest]; each cell's token, or for padding its text's last
    present: Tensor  # bool [texts, longest]
    starts: Tensor  # int32 [texts + 1]
    flash: bool  # the device has the variable-length kernel

    @classmethod
    def of(cls, lengths: Array, device: torch.device) -> "Packing":
        starts, position = offsets_of(lengths), np.arange(lengths.max())
        present = position < lengths[:, None]
        grid = starts[:-1, None] + np.minimum(position, lengths[:, None] - 1)
        columns = np.flatnonzero(present), grid.ravel(), present.ravel(), starts
        cells, sent, real, begins = to_device_together(columns, device)
        return cls(cells, sent.view(grid.shape), real.view(grid.shape).bool(), begins.int(), has_flash(device))

    @property
    def ragged(self) -> bool:
        return len(self.cells) < self.grid.numel()

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.cells) if self.ragged else padded.flatten(0, 1)

    def pad(self, packed: Tensor) -> Tensor:
        return (packed.index_select(0, self.grid.flatten()) if self.ragged else packed).unflatten(0, self.grid.shape)


@cache
def has_flash(device: torch.device) -> bool:
    built = device.type == "cuda" and torch.backends.cuda.is_flash_attention_available()
    return built and torch.cuda.get_device_capability(device) >= (8, 0)


def switch_to_packed(network: Any) -> bool:
    """If it can. It must then be called through `packed_states`."""
    from transformers import AttentionInterface

    if network.config.model_type not in AFTER_PADDING or getattr(network.config, "is_decoder", False):
        return False
    AttentionInterface.register(IMPLEMENTATION, _attend)
    network.set_attn_implementation(IMPLEMENTATION)
    return network.config._attn_implementation == IMPLEMENTATION


def packed_states(network: Any, inputs: dict[str, Tensor], packing: Packing) -> Tensor:
    """[texts, longest, width], from inputs that are each [texts, longest]."""
    first = network.config.pad_token_id + 1 if AFTER_PADDING[network.config.model_type] else 0
    row = {name: packing.pack(grid)[None] for name, grid in inputs.items()}
    positions = packing.cells % packing.grid.shape[1] + first
    return packing.pad(network(**row, position_ids=positions[None], packing=packing).last_hidden_state.squeeze(0))


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packing: Packing,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Transformers gives [1, heads, tokens, width], and takes back [1, tokens, heads, width]."""
    parts, width = [part.squeeze(0).transpose(0, 1) for part in (query, key, value)], query.shape[-1]
    if packing.flash and query.dtype == torch.bfloat16 and width % 8 == 0 and width <= MOST_FLASH_WIDTH:
        # The kernel behind torch's `varlen_attn`, which would leave out the encoder's dropout.
        bounds, longest = (packing.starts, packing.starts), packing.grid.shape[1]
        flash = torch.ops.aten._flash_attention_forward
        return flash(*parts, *bounds, longest, longest, dropout, False, False, scale=scaling)[0][None], None
    query, key, value = (packing.pad(part).transpose(1, 2) for part in parts)
    mask = packing.present[:, None, None] if packing.ragged else None
    found = F.scaled_dot_product_attention(query, key, value, mask, dropout, scale=scaling)
    return packing.pack(found.transpose(1, 2))[None], None
