"""Fetches a repository that a build has asked for, from its mirrors or from its own address."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wheelyard.core.errors import CancelledError, WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.workers.downloads.errors import DownloadError, failed
from wheelyard.workers.downloads.origins import Origins
from wheelyard.workers.downloads.snapshots import EXTRA_BRANCHES
from wheelyard.workers.sources.mirror import GitMirror


@dataclass(frozen=True)
class Current:
    """What a server has now, and the cached copy that holds its objects."""

    folder: Path
    default_branch: str | None
    refs: dict[str, str]


def current_state(url: str, origins: Origins, progress: Progress, *, insists: bool) -> Current:
    found: list[Current] = []

    def fetch(mirror: GitMirror) -> None:
        default_branch, refs = mirror.current_refs()
        theirs = {name: target for name, target in refs.items() if not name.startswith(EXTRA_BRANCHES)}
        found.append(Current(mirror.folder, default_branch, theirs))

    fetched_mirror(url, origins, progress, fetch, insists=insists)
    return found[0]


def fetched_mirror(
    url: str, origins: Origins, progress: Progress, fetch: Callable[[GitMirror], object], *, insists: bool = True
) -> GitMirror:
    """Call `fetch` on the repository's cached copy, with each origin in turn: once each, and then with retries."""
    errors: list[WheelyardError] = []
    for tries in dict.fromkeys((1, origins.settings.download_tries if insists else 1)):
        for origin in origins.of(url):
            try:
                fetch(mirror := origins.git_mirror(url, origin, tries, progress))
                return mirror
            except CancelledError:
                raise
            except WheelyardError as error:
                progress.check()
                errors.append(error)
    raise errors[-1] if isinstance(errors[-1], DownloadError) else failed(url, errors[-1].message)
