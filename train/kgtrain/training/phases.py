"""Training a whole model: each of its phases, then the fusion of SaCa's two branches."""

from typing import NamedTuple

from kgtrain.backbones.base import blend
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.runs.checkpoints import Checkpoints
from kgtrain.runs.history import Validation
from kgtrain.settings.phases import phases_of
from kgtrain.tensor_files import Weights, under
from kgtrain.training.loop import Watcher, fit
from kgtrain.training.validation import validate

GAMMAS = (0.5, 0.25, 0.75, 0.0, 1.0)


class Outcome(NamedTuple):
    valid_mrr: float | None
    history: list[Validation]
    choices: dict[str, float]  # settings that validation chose, by key


def train(model: Model, checkpoints: Checkpoints, watch: Watcher = lambda *_: None) -> Outcome:
    """Leave the model with the weights that did best on validation."""
    optimizer, phases = Optimizer(model, model.config.train), phases_of(model.config)
    positions = {phase.name: fit(model, optimizer, phase, checkpoints, watch) for phase in phases}
    history = [record for position in positions.values() for record in position.history]
    del optimizer

    def best(phase: str) -> Weights:
        saved = checkpoints.load(f"{phase}-best")
        assert saved is not None
        return saved[0]

    if len(phases) == 1:
        model.load_state_dict(best("train"))
        return Outcome(positions["train"].best_mrr, history, _mix_choices(model))

    first, high = best("first"), best("high")

    def fuse(gamma: float) -> float | None:
        model.backbone.fuse(under("backbone.", first), under("backbone.", high), gamma)
        model.term_modules.load_state_dict(blend(under("term_modules.", first), under("term_modules.", high), gamma))
        return validate(model)

    fixed = model.config.saca.gamma
    gamma = fixed if fixed is not None else max(GAMMAS, key=lambda gamma: fuse(gamma) or 0)
    mrr, warm = fuse(gamma), positions["warm-up"].best_mrr
    if mrr is not None and warm is not None and warm > mrr:  # it had begun to overfit before the branches
        model.load_state_dict(best("warm-up"))
        return Outcome(warm, history, {"train.epochs": positions["warm-up"].best_epoch, **_mix_choices(model)})
    return Outcome(mrr, history, {"saca.gamma": gamma, **_mix_choices(model)})


def _mix_choices(model: Model) -> dict[str, float]:
    keys = {"raa": "raa.score_weight", "nearby": "text.rerank_weight"}
    return {keys[name]: round(weight, 6) for name, weight in zip(model.signalling(), model.mix[1:].tolist())}
