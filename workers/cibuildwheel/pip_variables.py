"""Reads the environment variables that configure pip and uv as the options that they stand for."""

import re
from collections.abc import Iterator, Mapping

from wheelyard.recipes.pip_lines import OPTIONS_WITH_VALUE

_OPTIONS = {
    "PIP_CONSTRAINT": "--constraint",
    "PIP_BUILD_CONSTRAINT": "--build-constraint",
    "PIP_INDEX_URL": "--index-url",
    "PIP_EXTRA_INDEX_URL": "--extra-index-url",
    "PIP_FIND_LINKS": "--find-links",
    "PIP_NO_INDEX": "--no-index",
    "PIP_PRE": "--pre",
    "PIP_ONLY_BINARY": "--only-binary",
    "PIP_NO_BINARY": "--no-binary",
    "PIP_PREFER_BINARY": "--prefer-binary",
    "UV_CONSTRAINT": "--constraint",
    "UV_BUILD_CONSTRAINT": "--build-constraint",
    "UV_INDEX_URL": "--index-url",
    "UV_DEFAULT_INDEX": "--index-url",
    "UV_EXTRA_INDEX_URL": "--index",
    "UV_INDEX": "--index",
    "UV_FIND_LINKS": "--find-links",
    "UV_PRERELEASE": "--prerelease",
}
# These do not change what is installed, or are read elsewhere.
_OTHERS = re.compile(
    r"(?:PIP|UV)_(?:(?:NO_)?CACHE(?:_DIR)?|VERBOSE|QUIET|(?:NO_)?PROGRESS(?:_BAR)?|NO_COLOR|(?:DEFAULT_|HTTP_)?TIMEOUT|RETRIES"
    r"|DISABLE_PIP_VERSION_CHECK|ROOT_USER_ACTION|NO_INPUT|NO_WARN_\w+|USE_PEP517|BREAK_SYSTEM_PACKAGES|LINK_MODE"
    r"|SYSTEM_PYTHON|TRUSTED_HOST|NO_BUILD_ISOLATION)"
)
_TRUE = {"1", "true", "yes", "on", "y", "t"}


def arguments_in(variables: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the name of each variable of pip's or uv's, with its arguments. An unknown one has none."""
    for name, value in variables.items():
        if not (name.startswith(("PIP_", "UV_")) and value.strip()) or _OTHERS.fullmatch(name):
            continue
        flag = _OPTIONS.get(name, "")
        if flag in OPTIONS_WITH_VALUE:
            yield name, [f"{flag}={each}" for each in value.split()]
        elif name not in _OPTIONS:
            yield name, []
        elif value.lower() in _TRUE:
            yield name, [flag]


def turns_isolation_off(variables: Mapping[str, str], frontend: str) -> bool:
    if frontend == "pip":  # pip reads this one upside down: "false" turns isolation off
        return variables.get("PIP_NO_BUILD_ISOLATION", "true").lower() not in {*_TRUE, ""}
    return frontend == "uv" and variables.get("UV_NO_BUILD_ISOLATION", "").lower() in _TRUE
