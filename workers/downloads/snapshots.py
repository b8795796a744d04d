"""A bare repository that shows a build one fixed state of a remote."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from wheelyard.core.git import GitError, git, object_format_of
from wheelyard.core.progress import Progress

# A clone gets only the commits that a branch or tag leads to, so the others get a branch of their own, below this.
EXTRA_BRANCHES = "refs/heads/wheelyard-recorded/"


class Snapshot:
    def __init__(self, folder: Path, an_object: str, progress: Progress) -> None:
        self.folder = folder
        self._progress = progress
        self._git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format_of(an_object)}")

    def borrow_from(self, repository: Path) -> None:
        (self.folder / "objects/info/alternates").write_text(f"{repository / 'objects'}\n")

    def add_pack(self, pack: Path) -> None:
        """git works out each object's name from its content, so a pack cannot pass off one object as another."""
        (link := self.folder / f"objects/pack/pack-{pack.stem}.pack").unlink(missing_ok=True)
        link.symlink_to(pack)
        self._git("index-pack", "--no-rev-index", str(link))

    def has_history_of(self, objects: Iterable[str]) -> bool:
        try:
            self._git("rev-list", "--quiet", "--objects", "--stdin", stdin=objects)
        except GitError:
            return False
        return True

    def commits_of(self, objects: Collection[str]) -> dict[str, str]:
        """Map each of these commits and tags to its commit. Other objects, and absent ones, are left out."""
        asked = (f"{each}^{{commit}} {each}" for each in objects)
        lines = self._git("cat-file", "--batch-check=%(objectname) %(rest)", stdin=asked).splitlines()
        return {name: commit for commit, name in map(str.split, lines) if name != "missing"}

    def show(self, refs: Mapping[str, str], default_branch: str | None, other_commits: Iterable[str]) -> None:
        tips = {target for name, target in refs.items() if name.startswith("refs/heads/")}
        extra = {EXTRA_BRANCHES + commit: commit for commit in other_commits if commit not in tips}
        self._git("update-ref", "--stdin", stdin=(f"update {name} {each}" for name, each in (extra | {**refs}).items()))
        self._git("symbolic-ref", "HEAD", f"refs/heads/{default_branch or 'wheelyard-none'}")

    def tags_leading_to(self, commits: Iterable[str]) -> set[str]:
        """Return the tags in these commits' history, which are all that `git describe` can use."""
        merged = [f"--merged={commit}" for commit in commits]
        return set(self._git("for-each-ref", *merged, "--format=%(refname)", "refs/tags").split())

    def write_pack(self, objects: Iterable[str], folder: Path) -> Path:
        name = self._git("pack-objects", "--quiet", "--revs", "--delta-base-offset", f"{folder}/history", stdin=objects)
        return folder / f"history-{name.strip()}.pack"

    def _git(self, *arguments: str, stdin: Iterable[str] = ()) -> str:
        lines = "".join(f"{line}\n" for line in stdin)
        return git(self.folder, "--git-dir=.", *arguments, stdin=lines, progress=self._progress)
