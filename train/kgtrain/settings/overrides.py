"""Settings as flat dotted keys, such as "train.rate", and how they are laid over a config."""

import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from kgcore.errors import KGError, unknown
from kgtrain.settings.config import Config

Overrides: TypeAlias = dict[str, Any]


def flatten(nested: Mapping[str, Any] | Config, prefix: str = "") -> Overrides:
    flat: Overrides = {}
    for key, value in (msgspec.to_builtins(nested) if isinstance(nested, Config) else nested).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def apply(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Values may be text, as the command line gives them."""
    nested, known = msgspec.to_builtins(config), flatten(config)
    for key, value in overrides.items():
        if key not in known:
            same_ending = [name for name in known if name.endswith(f".{key}")]
            raise unknown("setting", key, same_ending or known)
        section, _, name = key.rpartition(".")
        if isinstance(value, str):
            value = None if value == "null" else re.sub(r"^\.(\d+)$", r"0.\1", value)
        (nested[section] if section else nested)[name] = value
    try:
        return msgspec.convert(nested, Config, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).rstrip("`").partition(" - at `$.")
        raise KGError(f"setting {key}={overrides.get(key)}: {cause}. docs/settings.md lists the values.") from None


def recipe_names() -> list[str]:
    shipped = files("kgtrain").joinpath("recipes").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in shipped if file.name.endswith(".toml"))


def read_recipe(recipe: str | Path) -> Overrides:
    """A shipped recipe by name, or a TOML file."""
    if str(recipe) in recipe_names():
        content = files("kgtrain").joinpath("recipes", f"{recipe}.toml").read_bytes()
    elif Path(recipe).is_file() or Path(recipe).suffix == ".toml":
        content = Path(recipe).read_bytes()
    else:
        raise unknown("recipe", str(recipe), recipe_names())
    try:
        overrides = flatten(tomllib.loads(content.decode("utf-8-sig")))
        apply(Config(), overrides)
    except (ValueError, KGError) as error:
        raise KGError(f"{recipe}: {error}") from None
    return overrides
