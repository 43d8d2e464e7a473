"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import closing

import torch

from kgcore.errors import Diverged
from kgtrain import team
from kgtrain.batches import Batch, steps_per_epoch
from kgtrain.hardware import keep_freed_memory, mixed_precision
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer, rate_at
from kgtrain.runs.checkpoints import START, Checkpoints, Position
from kgtrain.runs.history import Validation
from kgtrain.settings.phases import Phase
from kgtrain.tensor_files import under
from kgtrain.terms.saca import Saca
from kgtrain.training.feeding import feed
from kgtrain.training.monitor import Monitor, stop_requests
from kgtrain.training.validation import validate

SECONDS_BETWEEN_LOOKS = 0.5  # reading the loss makes the host wait for a GPU
SECONDS_BETWEEN_CHECKPOINTS = 600  # at most
CHECKPOINT_SHARE = 0.05  # of the time; so where epochs are quick, only some end in a checkpoint

Watcher = Callable[[str, list[Validation]], None]  # told a phase's name and its history so far, after each epoch


class _Saver:
    """Writes a phase's last state, and says when that is worth doing again."""

    def __init__(self, write: Callable[[], None]) -> None:
        self.write, self.saved, self.took = write, time.monotonic(), 0.0

    def save(self) -> None:
        started = time.monotonic()
        self.write()
        self.saved = time.monotonic()
        self.took = self.saved - started

    def is_due(self, after_epoch: bool) -> bool:
        waited = time.monotonic() - self.saved
        return waited > SECONDS_BETWEEN_CHECKPOINTS or (after_epoch and CHECKPOINT_SHARE * waited >= self.took)


def train_step(model: Model, optimizer: Optimizer, batch: Batch, rate: float) -> torch.Tensor:
    device = model.backbone.device
    keep_freed_memory()
    if model.backbone.family == "text":  # dropout, too, then depends only on the position in the run
        torch.manual_seed(int(batch.rng.integers(2**62)))
    with mixed_precision(device, model.config.train.precision), team.in_step():
        loss = model.loss(batch)
    loss.backward()
    team.average_gradients(optimizer.parameters.values())
    optimizer.step(rate)
    return loss.detach()


def fit(model: Model, optimizer: Optimizer, phase: Phase, checkpoints: Checkpoints, watch: Watcher) -> Position:
    """Train through a phase, or what is left of it. Its best weights are saved as "<phase>-best"."""
    config, graph, trial = model.config.train, model.graph, checkpoints.folder is None
    per_epoch = steps_per_epoch(graph, config.batch)
    steps, last_step = config.epochs * per_epoch, phase.epochs.stop * per_epoch
    validate_every = max(config.epochs // config.validations, 1)
    if isinstance(saca := model.terms.get("saca"), Saca):
        saca.order = phase.order
    metric = "accuracy" if model.backbone.family == "graph" else "MRR"
    position = _restore(model, optimizer, phase, checkpoints)
    watch(phase.name, position.history)

    last = _Saver(lambda: checkpoints.save(f"{phase.name}-last", state_of(model, optimizer), position))
    if not phase.epochs:  # a warm-up of no epochs hands on the first weights
        last.save()
    with (
        stop_requests() as stop,
        Monitor(phase.name, position.step, last_step, graph.edges / per_epoch, trial, metric) as monitor,
        closing(feed(graph, model.config, range(position.step, last_step), model.backbone.device)) as batches,
    ):
        while position.step < last_step and position.since_best < config.patience:
            number, first = divmod(position.step, per_epoch)
            total = torch.tensor(position.epoch_loss if first else 0.0, device=model.backbone.device)
            looked = time.monotonic()
            model.train()
            for index in range(first, per_epoch):
                total += train_step(model, optimizer, next(batches), rate_at(config, position.step, steps))
                position.step += 1
                ending, now = index + 1 == per_epoch, time.monotonic()
                stopping, overdue = team.anyone(stop.is_set(), last.is_due(after_epoch=False))
                if ending or stopping or overdue or now - looked > SECONDS_BETWEEN_LOOKS:
                    position.epoch_loss, looked = _finite(total.item(), number + 1), now
                    monitor.show(position.step, number + 1, position.epoch_loss / (index + 1))
                    if not ending and (stopping or overdue):
                        last.save()
                        if stopping:
                            raise KeyboardInterrupt

            due = (config.epochs - number - 1) % validate_every == 0 or position.step == last_step
            record = Validation(
                phase.name, number + 1, position.epoch_loss / per_epoch, validate(model) if due else None
            )
            position.history.append(record)
            monitor.show(position.step, record.epoch, record.loss, record.valid_mrr)
            if due and _improves(position, record):
                checkpoints.save(f"{phase.name}-best", model.state_dict(), position)
            stopping, overdue = team.anyone(stop.is_set(), not trial and last.is_due(after_epoch=True))
            if stopping or overdue or position.step == last_step or position.since_best >= config.patience:
                last.save()
            watch(phase.name, position.history)
            if stopping:
                break
        if team.anyone(stop.is_set())[0]:
            raise KeyboardInterrupt
    return position


def state_of(model: Model, optimizer: Optimizer) -> dict[str, torch.Tensor]:
    return {f"model/{name}": tensor for name, tensor in model.state_dict().items()} | optimizer.state


def _restore(model: Model, optimizer: Optimizer, phase: Phase, checkpoints: Checkpoints) -> Position:
    own = checkpoints.load(f"{phase.name}-last")
    saved = own or (checkpoints.load(f"{phase.after}-last" if phase.after else START))
    if saved is None:
        return Position()
    tensors, position = saved
    model.load_state_dict(under("model/", tensors))
    for name, state in optimizer.state.items():
        state.copy_(tensors[name])
    return position if own else Position(step=position.step)


def _improves(position: Position, record: Validation) -> bool:
    """Without validation triples, the latest weights count as the best."""
    if record.valid_mrr is not None and position.best_mrr is not None and record.valid_mrr <= position.best_mrr:
        position.since_best += 1
        return False
    position.best_mrr, position.best_epoch, position.since_best = record.valid_mrr, record.epoch, 0
    return True


def _finite(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise Diverged(
            f"the loss became {loss} in epoch {epoch}, so training stopped. Earlier checkpoints are kept. "
            "Start a new run with a lower --set train.rate=VALUE, or with lower weights for the terms."
        )
    return loss
