"""Loading a Hugging Face encoder and its tokenizer. Only safetensors are read, and no remote code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from kgcore.errors import KGError

WEIGHTLESS_MARK = "weights-are-in-the-run"
MASK_RATES = (0.2, 0.1, 0.05, 0.0)
SMALLEST_STUDENT = 3


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # the hub, the tokenizer and the weights each raise their own kinds
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise KGError(
            f"the encoder {name!r} cannot be loaded: {cause} "
            "Give --encoder a Hugging Face name, or a folder with config.json, a tokenizer and safetensors weights."
        ) from None


def load_tokenizer(name: str) -> Any:
    with _loading(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer files.")
        return tokenizer


def load_architecture(name: str) -> Any:
    with _loading(name) as transformers:
        architecture = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if architecture.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder model.")
        return architecture


def load_network(name: str, layers: int | None) -> nn.Module:
    """The encoder in float32, cut down to `layers` evenly spaced layers."""
    architecture = load_architecture(name)
    with _loading(name) as transformers:
        options = {"dtype": "float32", "trust_remote_code": False}
        if Path(name, WEIGHTLESS_MARK).exists():
            network = transformers.AutoModel.from_config(architecture, **options)
        else:  # by default it may fetch compiled kernels from the hub
            network = transformers.AutoModel.from_pretrained(name, use_safetensors=True, use_kernels=False, **options)
    if getattr(network, "pooler", None) is not None:
        network.pooler = None
    depth = architecture.num_hidden_layers
    if layers is not None and layers != depth:
        stack = layer_stack(network, depth)
        if layers > depth or stack is None:
            raise KGError(f"{name} has {depth} layers, and cannot be cut to {layers}. Change text.layers.")
        kept = {(2 * position + 1) * depth // (2 * layers) for position in range(layers)}
        for index in sorted(set(range(depth)) - kept, reverse=True):
            del stack[index]
    return network


def layer_stack(network: nn.Module, depth: int) -> nn.ModuleList | None:
    return next((part for part in network.modules() if isinstance(part, nn.ModuleList) and len(part) == depth), None)


def pmd_stages(encoder: str) -> list[tuple[int, float]]:
    """The layers and mask rate of each PMD student: 12, 9, 6 and 3 layers from bert-base."""
    depth = load_architecture(encoder).num_hidden_layers
    last = min(SMALLEST_STUDENT, max(depth // 2, 1))
    return [(round(depth - (depth - last) * stage / 3), rate) for stage, rate in enumerate(MASK_RATES)]


def save_without_weights(name: str, folder: Path) -> None:
    """What a run needs, besides its own weights, to rebuild the encoder with no download."""
    load_architecture(name).save_pretrained(folder)
    load_tokenizer(name).save_pretrained(folder)
    (folder / WEIGHTLESS_MARK).touch()
