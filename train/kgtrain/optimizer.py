"""Adagrad and AdamW through torch's fused kernels. A table's sparse gradient updates only the rows it touches."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam

from kgtrain.backbones.table import tables_of
from kgtrain.settings.config import TrainConfig

SLOTS = {"adagrad": ["squares"], "adam": ["mean", "squares"]}


def rate_at(config: TrainConfig, step: int, steps: int) -> float:
    warmup = min(config.warmup_steps, steps // 10)
    if step < warmup:
        return config.rate * (step + 1) / warmup
    if config.schedule == "linear":
        return config.rate * (steps - step) / (steps - warmup)
    return config.rate / (10 if config.schedule == "drop" and 2 * step >= steps else 1)


def _touched_rows(grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of a sparse gradient, each with its whole sum; and numbers whose norm is the gradient's."""
    if grad.is_cpu:
        grad = grad.coalesce()
        return grad.indices()[0], grad.values(), grad.values()
    return summed_with_repeats(grad._indices()[0], grad._values())


def summed_with_repeats(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Counting distinct rows would make the host wait for the device. So repeats stay, and all write one result."""
    slot = torch.searchsorted(rows.sort().values, rows)
    sums = torch.zeros_like(values).index_add_(0, slot, values)
    return rows, sums.index_select(0, slot), sums


class Optimizer:
    def __init__(self, model: nn.Module, config: TrainConfig) -> None:
        self.config = config
        self.parameters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.tables = tables_of(model)
        self.state: dict[str, Tensor] = {}  # by "slot/parameter name", ready to be saved
        for name, parameter in self.parameters.items():
            self.state |= {f"{slot}/{name}": torch.zeros_like(parameter) for slot in SLOTS[config.optimizer]}
            self.state[f"step/{name}"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Update every parameter that has a gradient, and clear the gradients."""
        updates, scattered, measured = [], [], []
        for name, parameter in self.parameters.items():
            grad, parameter.grad = parameter.grad, None
            if grad is None:
                continue
            tensors = [parameter, *(self.state[f"{slot}/{name}"] for slot in SLOTS[self.config.optimizer])]
            if grad.is_sparse and name in self.tables:
                rows, grad, once = _touched_rows(grad)
                touched = [tensor.index_select(0, rows) for tensor in tensors]
                scattered += [(tensor, rows, part) for tensor, part in zip(tensors, touched)]
                tensors = touched
            else:
                grad = once = grad.to_dense()
            measured.append(once)
            updates.append((grad.contiguous(), self.state[f"step/{name}"], *tensors))
        grads, steps, weights, *slots = map(list, zip(*updates))
        if self.config.clip:
            norm = torch.nn.utils.get_total_norm(measured)
            torch._foreach_mul_(grads, (self.config.clip / (norm + 1e-6)).clamp(max=1))
        self._update(weights, grads, slots, steps, rate)
        for tensor, rows, part in scattered:
            tensor.index_copy_(0, rows, part)

    def _update(
        self, weights: list[Tensor], grads: list[Tensor], slots: list[list[Tensor]], steps: list[Tensor], rate: float
    ) -> None:
        decay = self.config.weight_decay
        shared: dict[str, Any] = {"fused": True, "lr": rate, "weight_decay": decay, "maximize": False}
        if self.config.optimizer == "adagrad":
            adagrad(weights, grads, slots[0], steps, lr_decay=0.0, eps=1e-10, **shared)
        else:
            shared |= {"decoupled_weight_decay": True, "amsgrad": False}
            adam(weights, grads, slots[0], slots[1], [], steps, beta1=0.9, beta2=0.999, eps=1e-8, **shared)
