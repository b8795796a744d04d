"""The upstream package indexes, and which of them may be asked for a name.

A name has one source: the index that it is tied to, or else the first that has a page for it. An index that cannot
answer is an error, since the next one may hold a stranger's package of that name.
"""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Self

from packaging.utils import canonicalize_name

from wheelyard.core.addresses import authority_of, hide_credentials, host_of

_ENTRY = re.compile(r"(?:(?P<names>[a-z0-9*?._-]+)=)?(?P<scheme>https?)(?P<rest>://[^?#]+)", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class _Entry:
    # A name or a glob, or None for an index that is asked for every name.
    names: str | None
    url: str = field(repr=False)


@dataclass(frozen=True)
class Upstreams:
    """The value of WHEELYARD_UPSTREAM_INDEXES. Each URL ends with a slash."""

    entries: tuple[_Entry, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        words = re.sub(r"(?<![^\s,])([\w*?.-]+)\s*=\s*", r"\1=", text.removeprefix("\ufeff")).replace(",", " ").split()
        entries = [_parse_entry(word, number) for number, word in enumerate(words, 1)]
        tied: dict[str, str] = {}
        for entry in entries:
            shown = hide_credentials(entry.url)
            if entry.names and tied.setdefault(entry.names, shown) != shown:
                raise ValueError(f"{entry.names} is tied to two indexes")
        return cls(tuple(entries))

    def tied_to(self, name: str) -> str | None:
        """A name's own entry counts before any glob, and then the first glob that matches."""
        name = canonicalize_name(name)
        matching = [entry for entry in self.entries if entry.names and fnmatchcase(name, entry.names)]
        return min(matching, key=lambda entry: entry.names != name).url if matching else None

    def to_ask(self, name: str, last: str) -> list[str]:
        """Return the URLs to ask for a name, in order. `last` is the URL of WHEELYARD_PYTHON_INDEX."""
        tied = self.tied_to(name)
        urls = [tied] if tied else [*(entry.url for entry in self.entries if entry.names is None), last]
        return list(dict.fromkeys(self._with_credential(url, last) for url in urls))

    def urls(self, last: str) -> list[str]:
        return list(dict.fromkeys(self._with_credential(entry.url, last) for entry in self.entries))

    def _with_credential(self, url: str, last: str) -> str:
        """An index that is named several times needs its credential written only once."""
        written = (*(entry.url for entry in self.entries), last)
        return next((other for other in written if other != url and hide_credentials(other) == url), url)


def main_index_url(configured: str | None) -> str:
    """Return the URL that WHEELYARD_PYTHON_INDEX stands for, with a slash at its end."""
    import pypi_simple  # slow to load, and a cached resolution does not need it

    return (configured or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip("/") + "/"


def _parse_entry(word: str, number: int) -> _Entry:
    """The error does not quote the entry, which may be half of a password."""
    try:
        found = _ENTRY.fullmatch(word)
        url = found["scheme"].lower() + found["rest"].rstrip("/") + "/" if found else ""
        if found and host_of(url) and authority_of(url) and "@" not in url.split("/", 3)[3]:
            return _Entry(found["names"] and canonicalize_name(found["names"]), url)
    except ValueError:
        pass  # its port is out of range
    raise ValueError(
        f"entry {number} is neither an index's http or https URL nor NAME=URL. "
        "In a password, %-encode every character but letters and digits"
    )
