"""Hides the credentials in a recipe's URLs from its readers, and keeps them when the shown text is saved again."""

import re
from collections.abc import Iterator

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import InputError
from wheelyard.recipes.reading import parse_toml

_HIDDEN = "***"
# Up to the end of a TOML string. A password may hold a quote of the other kind.
_URL = re.compile(r"\bhttps?://(?:[^\s/]+@)?[^\s'\"]*")


def mask_credentials(recipe: str) -> str:
    return _URL.sub(lambda found: _masked(found[0]), recipe)


def unmask_credentials(recipe: str, stored: str | None) -> str:
    """Give each masked URL its credentials back. Only the very same URL gets them, so none reaches another address."""
    originals: dict[str, str] = {_masked(url): url for url in _URL.findall(stored or "")}

    def original(found: re.Match[str]) -> str:
        url = originals.get(found[0], found[0])
        if found[0] not in originals and _HIDDEN in url and _masked(url) == url and _has_secret_part(url):
            raise InputError(
                "hidden-credential",
                f"The recipe's URL {url[:200]} has {_HIDDEN} in place of a credential, and is not one that was saved.",
                f"Write the credential in place of {_HIDDEN}.",
            )
        return url

    return _URL.sub(original, recipe)


def moves_a_credential(recipe: str, stored: str | None) -> bool:
    """Return whether a hidden credential would go into a value that lacked it, such as a script that prints it."""
    if (unmasked := unmask_credentials(recipe, stored)) == recipe:
        return False
    given, whole, earlier = (set(_texts(parse_toml(text, "The recipe"))) for text in (recipe, unmasked, stored or ""))
    return bool(whole - given - earlier)


def _texts(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield each key and string, after the keys that lead to it."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield (*path, key)
            yield from _texts(each, (*path, key))
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, path)
    elif isinstance(value, str):
        yield (*path, value)


def _has_secret_part(url: str) -> bool:
    return hide_credentials(other := url.replace(_HIDDEN, "x")) != other


def _masked(url: str) -> str:
    hidden = hide_credentials(url)
    has_user = "@" in url.split("/")[2][1:]
    return hidden.replace("://", f"://{_HIDDEN}@", 1) if has_user else hidden
