"""Decides which Git LFS files of a source go into its lock. A file that cannot be had stays a pointer."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import list_choices
from wheelyard.core.files import sha256_of
from wheelyard.core.limits import MOST_LFS_BYTES, MOST_LFS_FILES
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding
from wheelyard.workers.lock.model import LFS_LIMITS, LfsObject
from wheelyard.workers.sources.lfs.objects import LfsObjects, has_size_of
from wheelyard.workers.sources.lfs.pointers import Pointer, find_pointers, read_pointer
from wheelyard.workers.sources.mirror import GitMirror, Remotes

_MOST_FINDINGS = 5
_OVER_LIMIT = f"A source may have {LFS_LIMITS}. List those that the build does not need in .lfsconfig's fetchexclude."
_NOT_UTF8 = "No lock can record a name that is not UTF-8. Rename the file."


class LfsPinner:
    """Pins the LFS files of one source and its submodules, which share the limits."""

    def __init__(
        self, remotes: Remotes, allowed: AllowedAddresses, own_urls: Container[str], progress: Progress
    ) -> None:
        self._remotes = remotes
        self._allowed = allowed
        self._own_urls = own_urls
        self._progress = progress
        self._files_left, self._bytes_left = MOST_LFS_FILES, MOST_LFS_BYTES
        self._left_because: defaultdict[str, list[str]] = defaultdict(list)
        # The committed pointer of each pinned file that the working tree holds in full.
        self.smudged: dict[str, bytes] = {}

    def pin(
        self, mirror: GitMirror, commit: str, prefix: str = "", working_files: Container[str] | None = None
    ) -> dict[str, LfsObject]:
        """Fetch a repository's LFS files, and return those that came.

        `working_files` lists the working tree of a local repository that is built as it stands.
        """
        pointers = find_pointers(mirror, commit, self._progress)
        smudged: set[str] = set()
        if working_files is not None:
            root = Path(mirror.url)
            present = {path: pointer for path, pointer in pointers.items() if path in working_files}
            smudged = {path for path, pointer in present.items() if _holds(root / path, pointer.target)}
            unchanged = smudged | {path for path, each in present.items() if read_pointer(root / path) == each.target}
            pointers = {path: pointers[path] for path in unchanged}
        if excluded := {path for path, pointer in pointers.items() if pointer.excluded} - smudged:
            self._progress.say(f"{prefix}.lfsconfig leaves out these Git LFS files: {_listed(excluded)}")
        files = dict(self._within_limits({path: pointers[path] for path in pointers.keys() - excluded}, prefix))
        objects = LfsObjects(self._remotes, mirror, commit, self._allowed, self._own_urls, self._progress)
        for path, error in objects.obtain(files).items():
            self._left_because[f"{error.message} {error.hint}"].append(prefix + path)
            del files[path]
        self.smudged |= {path: pointers[path].text for path in smudged & files.keys()}
        return dict(sorted(files.items()))

    def findings(self) -> list[Finding]:
        """Report the pointers that stay, by cause. The commonest causes come first, and the rest share a finding."""
        left = self._left_because
        causes = sorted(left, key=lambda why: (-len(left[why]), why))
        groups = [(why, left[why]) for why in causes[:_MOST_FINDINGS]]
        if rest := causes[_MOST_FINDINGS:]:
            groups.append((f"One of the causes: {rest[0]}", [path for why in rest for path in left[why]]))
        return [
            Finding.warning("lfs-not-fetched", f"The build has only the Git LFS pointer of {_listed(paths)}. {why}")
            for why, paths in groups
        ]

    def _within_limits(self, pointers: Mapping[str, Pointer], prefix: str) -> Iterator[tuple[str, LfsObject]]:
        """Take the smallest files first, so that one huge data set does not keep the others out."""
        for path in sorted(pointers, key=lambda path: (pointers[path].target.size, path)):
            target = pointers[path].target
            if _printable(path) != path:
                self._left_because[_NOT_UTF8].append(prefix + path)
            elif self._files_left == 0 or target.size > self._bytes_left:
                self._left_because[_OVER_LIMIT].append(prefix + path)
            else:
                self._files_left, self._bytes_left = self._files_left - 1, self._bytes_left - target.size
                yield path, target


def _holds(path: Path, target: LfsObject) -> bool:
    return has_size_of(path, target) and sha256_of(path) == target.sha256


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()


def _listed(paths: set[str] | list[str]) -> str:
    return list_choices(sorted(map(_printable, paths)))
