"""The phases of training: one, or SaCa's warm-up and its two branches."""

from typing import NamedTuple

from kgcore.schema import Order
from kgtrain.settings.config import Config


class Phase(NamedTuple):
    name: str
    epochs: range
    order: Order = "first"  # of SaCa's views
    after: str | None = None  # the phase whose last state this one starts from


def phases_of(config: Config) -> list[Phase]:
    epochs, saca = config.train.epochs, config.saca
    if not saca.enabled or saca.order != "both":
        return [Phase("train", range(epochs), "high" if saca.order == "high" else "first")]
    # Spaces trained apart cannot be averaged, so both orders branch from one state.
    branch = int(saca.warmup * epochs)
    return [
        Phase("warm-up", range(branch)),
        Phase("first", range(branch, epochs), "first", after="warm-up"),
        Phase("high", range(branch, epochs), "high", after="warm-up"),
    ]
