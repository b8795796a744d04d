"""The recipe key `own-wheels`: the channel that each of this service's own distributions is taken from."""

from collections.abc import Mapping
from typing import Annotated

from packaging.utils import InvalidName, canonicalize_name
from pydantic import BeforeValidator, WithJsonSchema

from wheelyard.core.addresses import parse_ref
from wheelyard.core.channels import RELEASE, RefKind
from wheelyard.recipes.values import as_value_error

_OTHERS = "*"


def channel_of(own_wheels: Mapping[str, str], name: str) -> str:
    return own_wheels.get(name) or own_wheels.get(_OTHERS, RELEASE)


def _parse(value: object) -> dict[str, str]:
    channels: dict[str, str] = {}
    for key, place in (value if isinstance(value, dict) else {_OTHERS: value}).items():
        if (name := _name(key)) in channels:
            raise ValueError(f"{name} is named twice")
        channels[name] = _channel(place)
    return channels


def _name(key: str) -> str:
    try:
        return key if key == _OTHERS else canonicalize_name(key.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"{key[:80]!r} is not a distribution's name") from None


def _channel(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f'write "{RELEASE}", a branch in quotes, or a table of them, as in {{ "my.lib" = "main" }}')
    if value.strip().lower() == RELEASE:
        return RELEASE
    with as_value_error():
        branch = value.strip().removeprefix(f"{RefKind.BRANCH}/").removeprefix("refs/heads/")
        return f"{RefKind.BRANCH}/{parse_ref(branch)}"


_TEXT = {"type": "string"}
# By normalised name, with "*" for every other name.
OwnWheelChannels = Annotated[
    dict[str, str],
    BeforeValidator(_parse),
    WithJsonSchema({"anyOf": [_TEXT, {"type": "object", "additionalProperties": _TEXT}]}),
]
