"""Reads the arguments of `build-frontend`. Wheelyard calls the backend itself, so each must be translated."""

import json
import re
from dataclasses import dataclass, field

from wheelyard.workers.cibuildwheel.options import Options, malformed

_SETTING = re.compile(r"(?:-C=?|--config-settings?=)(.*)", re.DOTALL)
_WITH_VALUE = {"-C", "--config-setting", "--config-settings", "--config-json", "--installer"}
_NO_ISOLATION = re.compile(r"--no-(?:build-)?isolation|-[qvwx]*n[qvwx]*")
_WITHOUT_EFFECT = re.compile(
    r"-[qvwx]+|--(?:wheel|skip-dependency-check|check-build-dependencies|no-deps|no-clean|no-sources|installer=.*)"
)


@dataclass
class Frontend:
    name: str
    is_isolated: bool = True
    # Each -C KEY=VALUE, in order. A key may be repeated.
    settings: list[tuple[str, str]] = field(default_factory=list)
    # Every other option with its values. These may be pip's.
    others: list[list[str]] = field(default_factory=list)


def read_frontend(options: Options) -> Frontend:
    name, arguments = options.frontend()
    frontend, remaining = Frontend(name), iter(arguments)
    for word in remaining:
        word = f"{word}={next(remaining, '')}" if word in _WITH_VALUE else word
        if setting := _SETTING.fullmatch(word):
            key, _, value = setting[1].partition("=")
            frontend.settings.append((key.strip(), value))
        elif word.startswith("--config-json="):
            frontend.settings += _json_settings(word.partition("=")[2])
        elif _NO_ISOLATION.fullmatch(word):
            frontend.is_isolated = False
        elif frontend.others and not word.startswith("-"):
            frontend.others[-1].append(word)
        elif not _WITHOUT_EFFECT.fullmatch(word):
            frontend.others.append([word])
    return frontend


def _json_settings(text: str) -> list[tuple[str, str]]:
    try:
        given = json.loads(text).items()
    except (ValueError, AttributeError, RecursionError):
        raise malformed("build-frontend", "--config-json needs a JSON object") from None
    pairs = [(key, each) for key, value in given for each in (value if isinstance(value, list) else [value])]
    if not all(isinstance(value, str) for _, value in pairs):
        raise malformed("build-frontend", "each value in --config-json must be a string or a list of strings")
    return pairs
