"""A bare repository that shows a build one fixed state of a remote."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from wheelyard.core.git import GitError, git, object_format_of
from wheelyard.core.progress import Progress

BRANCHES, TAGS = "refs/heads/", "refs/tags/"
# A clone gets only the commits that a branch or tag leads to, so the others get a branch of their own, below this.
EXTRA_BRANCHES = f"{BRANCHES}wheelyard-recorded/"


def overlaid(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later refs replace earlier ones. git cannot hold both `dev` and `dev/next`, so these replace each other too."""
    refs: dict[str, str] = {}
    for layer in layers:
        folders = {folder for name in layer for folder in _folders_of(name)}
        refs = {
            name: each for name, each in refs.items() if name not in folders and not _folders_of(name) & layer.keys()
        }
        refs |= layer
    return refs


def _folders_of(ref: str) -> set[str]:
    return set(map(str, PurePosixPath(ref).parents))


class Snapshot:
    def __init__(self, folder: Path, an_object: str, progress: Progress) -> None:
        self.folder = folder
        self.refs: Mapping[str, str] = {}
        self.default_branch: str | None = None
        # The objects that a client sees at a ref.
        self.offered: set[str] = set()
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

    def lacking(self, objects: Collection[str]) -> set[str]:
        lines = self._git("cat-file", "--batch-check=%(objectname)", stdin=objects).splitlines() if objects else ()
        return {line.split()[0] for line in lines if line.endswith(" missing")}

    def commits_of(self, objects: Collection[str]) -> dict[str, str]:
        """Map each of these commits and tags to its commit. Other objects, and absent ones, are left out."""
        asked = (f"{each}^{{commit}} {each}" for each in objects)
        lines = self._git("cat-file", "--batch-check=%(objectname) %(rest)", stdin=asked).splitlines()
        return {name: commit for commit, name in map(str.split, lines) if name not in ("missing", "ambiguous")}

    def show(self, refs: Mapping[str, str], default_branch: str | None, other_commits: Iterable[str]) -> None:
        tips = {target for name, target in refs.items() if name.startswith(BRANCHES)}
        extra = {EXTRA_BRANCHES + commit: commit for commit in other_commits if commit not in tips}
        self._git("update-ref", "--stdin", stdin=(f"update {name} {each}" for name, each in (extra | {**refs}).items()))
        self._git("symbolic-ref", "HEAD", f"{BRANCHES}{default_branch or 'wheelyard-none'}")
        self.refs, self.default_branch, self.offered = refs, default_branch, {*refs.values(), *extra.values()}

    def tags_leading_to(self, commits: Iterable[str]) -> set[str]:
        """Return the tags in these commits' history, which are all that `git describe` can use."""
        history = set(self._git("rev-list", "--stdin", stdin=commits).split())
        tags = {name: target for name, target in self.refs.items() if name.startswith(TAGS)}
        commit_of = self.commits_of(set(tags.values()))
        return {name for name, target in tags.items() if commit_of.get(target) in history}

    def write_pack(self, objects: Iterable[str], folder: Path) -> Path:
        name = self._git("pack-objects", "--quiet", "--revs", "--delta-base-offset", f"{folder}/history", stdin=objects)
        return folder / f"history-{name.strip()}.pack"

    def _git(self, *arguments: str, stdin: Iterable[str] = ()) -> str:
        lines = "".join(f"{line}\n" for line in stdin)
        return git(self.folder, "--git-dir=.", *arguments, stdin=lines, progress=self._progress)
