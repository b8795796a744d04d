"""Takes the secrets out of the settings and the admin's recipe, for a fork's build."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.settings import Settings
from wheelyard.core.upstreams import Upstreams
from wheelyard.recipes.model import Recipe

_SECRET_NAME = re.compile(
    r"secret|token|passw|passphrase|credential|auth(?!ors?(_|$))|keys?(?![a-z])|_(pass|pwd|pat)$", re.IGNORECASE
)


def settings_for_fork(settings: Settings) -> Settings:
    """With an index's credential, a fork could require a private package, and put its files into a wheel or a log."""
    # A name that is tied to a private index stays tied, so that it is not taken from a public one instead.
    entries = (each for each in settings.upstream_indexes.entries if each.names or _is_public(each.url))
    return settings.model_copy(
        update={
            "python_index": settings.python_index and hide_credentials(settings.python_index),
            "crate_index": settings.crate_index and hide_credentials(settings.crate_index),
            "upstream_indexes": Upstreams(tuple(replace(each, url=hide_credentials(each.url)) for each in entries)),
            "framework_indexes": _public_only(settings.framework_indexes),
            "download_mirrors": _public_only(settings.download_mirrors),
        }
    )


def _public_only(table: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    return {name: public for name, urls in table.items() if (public := tuple(filter(_is_public, urls)))}


def _is_public(url: str) -> bool:
    return hide_credentials(url) == url


def recipe_for_fork(recipe: Recipe, say: Callable[[str], None]) -> Recipe:
    """Leave out the network, the credentials in URLs, and the variables and options that are named like secrets."""
    withheld: set[str] = set()

    def cleaned(value: Any, name: str) -> Any:
        match value:
            case True if name == "network":
                withheld.add("network access")
                return False
            case BaseModel():
                given = {field: cleaned(getattr(value, field), field) for field in value.model_fields_set}
                return value.model_copy(update=given)
            case dict() if name != "own_wheels":
                withheld.update(secret := {key for key in value if _SECRET_NAME.search(key)})
                return {key: cleaned(each, "") for key, each in value.items() if key not in secret}
            case tuple() | list():
                return type(value)(cleaned(each, "") for each in value)
            case str() if not _is_public(value):
                withheld.add("the credentials in URLs")
                return hide_credentials(value)
        return value

    public: Recipe = cleaned(recipe, "")
    if withheld:
        say(f"Left out of the project's recipe: {', '.join(sorted(withheld))}")
    return public
