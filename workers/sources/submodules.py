"""Finds a commit's submodules recursively, and fetches each into a mirror."""

import re
from collections.abc import Container, Iterator

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.limits import MOST_SUBMODULES
from wheelyard.core.progress import Progress
from wheelyard.workers.lock.model import Submodule
from wheelyard.workers.sources.lfs.pinning import LfsPinner
from wheelyard.workers.sources.mirror import GitMirror, Remotes


def resolve_submodule_url(parent: str, url: str) -> str:
    """Resolve a URL like `../dep.git` as git does: against the parent's own URL, never against our mirror of it."""
    if not url.startswith(("./", "../")):
        return url
    found = re.fullmatch(r"(\w+://[^/]*/|[^/]+:|/)(.*)", parent, re.DOTALL)
    root, path = (found[1], found[2]) if found else (f"{parent}/", "")
    if path.startswith("/"):
        root += "/"
    parts = [part for part in path.split("/") if part]
    for part in url.split("/"):
        if part == ".." and not parts:
            raise InputError(
                "bad-submodule", f"The submodule URL {url!r} climbs above its host.", "Correct it in .gitmodules."
            )
        if part == "..":
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return root + "/".join(parts)


def pin_submodules(
    remotes: Remotes,
    mirror: GitMirror,
    commit: str,
    *,
    url: str,
    allowed: AllowedAddresses,
    lfs: LfsPinner,
    progress: Progress,
    leave_out: Container[str] = (),
) -> tuple[Submodule, ...]:
    """Return all submodules, parents before their children. Relative URLs are resolved against `url`."""

    def below(parent: GitMirror, parent_url: str, parent_commit: str, prefix: str) -> Iterator[Submodule]:
        links = {path: entry.object_id for path, entry in parent.tree(parent_commit).items() if entry.is_submodule}
        urls = parent.submodule_urls(parent_commit) if links else {}
        for name, pinned in links.items():
            path = prefix + name
            if path in leave_out:
                continue
            if name not in urls:
                progress.say(f"The submodule {path} stays empty: .gitmodules gives no URL to fetch")
                continue
            child_url = resolve_submodule_url(parent_url, urls[name])
            child = GitMirror(remotes, child_url, progress, allowed)
            progress.say(f"Submodule {path}: {child.url} at {pinned[:12]}")
            child.require(pinned)
            tags, files = child.visible_tags(pinned), lfs.pin(child, pinned, f"{path}/")
            yield Submodule(path=path, url=child.url, commit=pinned, tags=tags, lfs=files)
            yield from below(child, child_url, pinned, f"{path}/")

    submodules = []
    for submodule in below(mirror, url, commit, ""):
        submodules.append(submodule)
        if len(submodules) > MOST_SUBMODULES:
            raise InputError(
                "bad-submodule", f"The project has over {MOST_SUBMODULES} submodules.", "Build it from an sdist."
            )
    return tuple(submodules)
