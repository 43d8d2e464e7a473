"""Starting from an earlier run of the same graph, whose entities and relations are matched by id."""

import logging

import numpy as np

from kgcore.artifact import Triples, concatenate
from kgcore.errors import KGError
from kgtrain.backbones.table import tables_of
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.runs.run import Run
from kgtrain.settings.phases import phases_of
from kgtrain.tensor_files import Weights, load_tensors
from kgtrain.training.loop import state_of

log = logging.getLogger("kgcomplete")


def already_learned(earlier: Run) -> Triples:
    """The held-out triples of the graph that `earlier` is applied to, which it has trained on."""
    held = concatenate(earlier.artifact.triples("valid"), earlier.artifact.triples("test"))
    seen = held.take(earlier.has_learned(held))
    if seen.size:
        log.warning(
            "%s was trained on %s of the %s held-out triples here, so validation and metrics leave those out.",
            *(earlier.path, f"{seen.size:,}", f"{held.size:,}"),
        )
    return seen


def inherited_state(model: Model, earlier: Run) -> Weights:
    """The first checkpoint: the earlier weights and optimiser state, with fresh rows for new ids."""
    if model.backbone.family == "graph":
        raise KGError(f"{model.config.model} has a weight for each edge's end, so it cannot start warm. Drop --init.")
    state = state_of(model, Optimizer(model, model.config.train))
    last = earlier.path / f"checkpoints/{phases_of(earlier.record.config)[-1].name}-last.safetensors"
    weights = {f"model/{name}": tensor for name, tensor in earlier.weights().items()}
    # Without its sums of squares, Adagrad's first steps would be large enough to undo the start.
    given = (load_tensors(last)[0] if last.exists() else {}) | weights
    kinds = {} if earlier.reads_text else {name: table.kind for name, table in tables_of(model).items()}
    if not (earlier.reads_text or (earlier.own_rows["entities"] >= 0).any()):
        raise KGError(f"{earlier.path} and {earlier.artifact.path} share no entity id. Drop --init.")
    for key, tensor in state.items():
        slot, _, name = key.partition("/")
        kind, essential = kinds.get(name) if slot != "step" else None, slot == "model" and _is_learned(model, name)
        if key in given and given[key].shape[bool(kind) :] == tensor.shape[bool(kind) :]:
            rows = earlier.own_rows[kind] if kind else None
            if rows is None:
                tensor.copy_(given[key])
            else:
                tensor[np.flatnonzero(rows >= 0)] = given[key][rows[rows >= 0]]
        elif essential:
            raise KGError(
                f"{earlier.path} has no {name} of this shape. Keep its model, --dim and --encoder, or drop --init."
            )
    return state


def _is_learned(model: Model, name: str) -> bool:
    """A term's weights, and buffers, may start afresh."""
    return name.startswith("backbone.") and name in dict(model.named_parameters())
