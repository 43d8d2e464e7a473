"""What the user asked for, from a recipe, `--set` and the named options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kgtrain.runs.record import RECORD, read_run_record
from kgtrain.settings.overrides import Overrides, flatten, read_recipe

KEY_OF_OPTION = {"raa": "raa.enabled", "saca": "saca.enabled", "encoder": "text.encoder", "epochs": "train.epochs"}


def earlier_run(recipe: str | Path | None) -> Path | None:
    return Path(recipe) if recipe is not None and Path(recipe, RECORD).exists() else None


def asked_for(recipe: str | Path | None, settings: Mapping[str, Any] | None, **options: Any) -> Overrides:
    """An earlier run serves as a recipe too: its settings, with what its validation chose."""
    if earlier := earlier_run(recipe):
        record = read_run_record(earlier)
        asked = flatten(record.config) | record.choices
    else:
        asked = {} if recipe is None else read_recipe(recipe)
    named = {KEY_OF_OPTION.get(option, option): value for option, value in options.items() if value is not None}
    return asked | flatten(settings or {}) | named
