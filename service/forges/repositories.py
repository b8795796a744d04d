"""The forges, and where a project's repository is on one."""

import re
from collections.abc import Iterable
from enum import StrEnum, auto
from urllib.parse import unquote

from wheelyard.core.addresses import host_of


class Forge(StrEnum):
    GITHUB = auto()
    GITEA = auto()
    GITLAB = auto()

    def pull_ref(self, number: int) -> str:
        return f"refs/{'merge-requests' if self is Forge.GITLAB else 'pull'}/{number}/head"


def is_source(source: str, repository: str) -> bool:
    """Return whether a git URL leads to the repository with this path, such as `team/mylib`."""
    return _before_path(source, repository) is not None


def forge_root(source: str, repository: str, forge_urls: Iterable[str]) -> str | None:
    """Return the URL of the forge's home page, which gets the token. No event chooses its scheme, host or port."""
    source = source.removeprefix("git+")
    if (root := _before_path(source, repository)) is None:
        return None
    # The root is what is checked, since unquoting a URL can change its host.
    if root.startswith(("http://", "https://")) and host_of(f"{root}/") == host_of(source):
        return root
    # An ssh URL tells neither the web server's port nor its path.
    listed = (url.rstrip("/") for url in forge_urls if host_of(url) == host_of(source))
    return next(listed, f"https://{host_of(source)}")


def _before_path(url: str, repository: str) -> str | None:
    start = r"([\w+]+://[^?#]+)/" if "://" in url else "([^?#]+)[/:]"
    found = re.fullmatch(rf"{start}{re.escape(repository)}(?:\.git)?/*", unquote(url), re.IGNORECASE)
    return found[1] if found and not found[1].endswith("/") else None
