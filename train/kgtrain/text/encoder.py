"""The fast path through any Hugging Face encoder: no repeats, little padding, and bounded memory."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from kgcore.ragged import Array
from kgtrain import team
from kgtrain.hardware import to_device
from kgtrain.text.packing import Packing, packed_states, switch_to_packed
from kgtrain.text.pretrained import layer_stack
from kgtrain.text.tokens import Inputs

# A CPU is fastest while a chunk's activations fit its cache; a GPU needs large chunks to hide its launches.
CHUNK_TOKENS = {"cpu": 2048, "cuda": 32_768}
# Not cuDNN's, which builds a plan for each new shape: every chunk here has its own.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Allowance:
    """The activation memory that is left in this step. Both encoders draw on one."""

    def __init__(self, total: float) -> None:
        self.total = self.left = total

    def take(self, amount: float) -> bool:
        self.left -= amount
        return self.left >= 0


class Encoder(nn.Module):
    def __init__(self, network: Any, layers: int, has_segments: bool, pad: int) -> None:
        super().__init__()
        self.network, self.layers = network, layers
        self.has_segments, self.pad, self.packs = has_segments, pad, switch_to_packed(network)
        self.mask: int | None = None  # given a mask token, each vector is followed by the mean state at its positions
        self.start_step(None)

    def start_step(self, allowance: Allowance | None) -> None:
        """Forget the last step's vectors. With an allowance, remember this step's and keep to it."""
        self.allowance = allowance
        self._row_of_input: dict[bytes, int] = {}
        self._vectors: list[Tensor] = []

    def compile_layers(self) -> None:
        """They are all alike, so one graph serves."""
        for layer in layer_stack(self.network, self.layers) or ():
            layer.compile(dynamic=True)

    def forward(self, inputs: Inputs) -> Tensor:
        """Unit vectors [inputs, width]. An input that this step has already seen is not encoded again."""
        if self.allowance is None:
            self.start_step(None)
        keys = [row.tobytes() for row in inputs.tokens]
        unseen = np.array([*{key: at for at, key in enumerate(keys) if key not in self._row_of_input}.values()], int)
        unseen = unseen[np.argsort(-inputs.lengths[unseen], kind="stable")]
        ranks = len(team.shares(len(unseen)))
        dealt = [unseen[rank::ranks] for rank in range(ranks)]  # in turn, so that each rank gets long and short ones
        self._row_of_input.update({keys[at]: row for row, at in enumerate(chain(*dealt), len(self._row_of_input))})

        device, vectors = self.network.device, []
        # Zeroing a gradient of the whole vocabulary for each small chunk would take a twentieth of a CPU's step.
        self.network.get_input_embeddings().sparse = device.type == "cpu"
        for chunk in _chunks(inputs, team.mine(dealt), CHUNK_TOKENS.get(device.type, CHUNK_TOKENS["cpu"])):
            longest = int(chunk.lengths[0])
            tokens, second = to_device(chunk.tokens[:, :longest], device), to_device(chunk.second, device)
            packing = Packing.of(chunk.lengths, device) if self.packs else None
            # Gradient caching: past the allowance, a chunk keeps only its output and is encoded again going backward.
            if torch.is_grad_enabled() and self.allowance and not self.allowance.take(self._memory(*tokens.shape)):
                vectors.append(checkpoint(self._encode, tokens, second, packing, use_reentrant=False))
            else:
                vectors.append(self._encode(tokens, second, packing))
        if vectors:
            self._vectors.append(team.gather(torch.cat(vectors), [*map(len, dealt)]))
        rows = np.array([self._row_of_input[key] for key in keys])
        return torch.cat(self._vectors).index_select(0, to_device(rows, device))

    def _encode(self, tokens: Tensor, second: Tensor, packing: Packing | None) -> Tensor:
        present = tokens >= 0
        inputs = {"input_ids": tokens.where(present, self.pad)}
        if self.has_segments:
            inputs["token_type_ids"] = (torch.arange(tokens.shape[1], device=tokens.device) >= second[:, None]).long()
        with sdpa_kernel(ATTENTION_KERNELS):
            if packing is None:
                states = self.network(**inputs, attention_mask=present).last_hidden_state.float()
            else:
                states = packed_states(self.network, inputs, packing).float()
        pools = [present] if self.mask is None else [present, tokens == self.mask]
        return torch.cat([F.normalize((states * pool[..., None]).sum(1), dim=-1) for pool in pools], -1)

    def _memory(self, rows: int, length: int) -> float:
        """About the bytes that a chunk's backward pass needs."""
        config = self.network.config
        floats = 20 * config.hidden_size + 3 * config.num_attention_heads * length
        return (
            rows * length * self.layers * floats * (2.5 if torch.is_autocast_enabled(self.network.device.type) else 4)
        )


def _chunks(inputs: Inputs, longest_first: Array, tokens: int) -> Iterator[Inputs]:
    start = 0
    while start < len(longest_first):
        rows = max(tokens // inputs.lengths[longest_first[start]], 1)
        yield inputs.take(longest_first[start : start + rows])
        start += rows
