"""Cached copies of git repositories, so that a build fetches only what is new."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.core.addresses import OBJECT_ID, AllowedAddresses, hide_credentials, split_ref
from wheelyard.core.channels import Ref, RefKind
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.files import digest_of, remove_tree, scratch_folder
from wheelyard.core.git import GitError, git, object_format_of, split_records
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport
from wheelyard.core.usage import use
from wheelyard.workers.sources.mirror_checks import MirrorCheck, distrust
from wheelyard.workers.sources.remote import Remote

_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


@dataclass(frozen=True)
class Revision:
    """The commit to build, and the name that it is built under."""

    ref: Ref
    commit: str
    branch: str | None = None
    # The commits that the branch has gained since, newest first.
    later_commits: tuple[str, ...] = ()
    # The ref that was asked for, if it does not lead to the commit: it was deleted, moved or rewritten.
    left_by: str | None = None


@dataclass(frozen=True)
class Remotes:
    """Where mirrors are kept, and how their remotes are reached."""

    root: Path
    transport: Transport
    downloader: Downloader


@dataclass(frozen=True)
class TreeEntry:
    mode: str
    object_id: str

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class GitMirror:
    """The cached copy of one repository.

    Pass `allowed` when the URL comes from a repository's files. The URL and every redirect are checked against it.
    """

    def __init__(self, remotes: Remotes, url: str, progress: Progress, allowed: AllowedAddresses | None = None) -> None:
        if allowed:
            allowed.check(url)
        self.url = hide_credentials(url)
        # May hold credentials, so it is never shown or stored.
        self.given_url = url
        self.folder = remotes.root / digest_of([self.url, remotes.transport.privacy])[:32]
        use(self.folder)
        self._check = MirrorCheck(self.folder, self.url, progress)
        self._check.discard_if_damaged()
        self._remotes = remotes
        self._remote = Remote(url, remotes.transport, remotes.downloader, allowed, progress)
        self._progress = progress

    def resolve(self, ref: str | None, commit: str | None = None) -> Revision:
        """Bring the mirror up to date, and find the commit that `ref` names; without one, the default branch's.

        A given `commit` is taken instead, wherever the ref is now.
        """
        head = self._remote.list_refs("HEAD")
        with self._progress.exclusive(self.folder.with_suffix(".lock"), self.url):
            self._update(head)
            refs = self._git("for-each-ref", "--sort=-creatordate", "--format=%(refname)").split("\n")
            branches = [name.removeprefix("refs/heads/") for name in refs if name.startswith("refs/heads/")]
            tags = [name.removeprefix("refs/tags/") for name in refs if name.startswith("refs/tags/")]
            if ref in (None, "HEAD"):
                found = re.search(rf"^ref: (refs/heads/\S+)\tHEAD$|^({OBJECT_ID})\tHEAD$", head, re.MULTILINE)
                ref = found and (found[1] or found[2])
            named = self._look_up(ref, branches, tags) if ref else None
            if commit:
                return self._revision_at(self._obtain(commit), ref or "HEAD", named)
            if named:
                return named
        problem = f"has no branch, tag or commit {ref!r}" if ref else "has no default branch"
        raise InputError(
            "unknown-ref",
            f"{self.url} {problem}. Branches: {list_choices(branches, ref or '')}. "
            f"Tags: {list_choices(tags, ref or '')}.",
            "Push the branch first, or choose one of those listed.",
        )

    def current_refs(self) -> tuple[str | None, dict[str, str]]:
        """Bring the mirror up to date. Return the default branch's name, and the object of each branch and tag."""
        head = self._remote.list_refs("HEAD")
        with self._progress.exclusive(self.folder.with_suffix(".lock"), self.url):
            self._update(head)
            listing = self._git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
        default = re.search(r"^ref: refs/heads/(\S+)\tHEAD$", head, re.MULTILINE)
        refs = (line.partition(" ") for line in listing.split("\n") if line and line.isprintable())
        return default[1] if default else None, {name: target for name, _, target in refs}

    def _revision_at(self, commit: str, ref: str, named: Revision | None) -> Revision:
        """A commit gets the ref's channel only if the ref leads to it, so that none can pose as a release."""
        if named and named.commit == commit:
            return named
        if named and named.branch:
            later = self._git("rev-list", "--ancestry-path", f"{commit}..{named.commit}").split()
            if later:
                return replace(named, commit=commit, later_commits=tuple(later))
        prefix, name = split_ref(ref)
        branch = named.branch if named else name if prefix == "refs/heads/" else None
        return Revision(Ref(RefKind.COMMIT, commit), commit, branch, left_by=name)

    def _obtain(self, commit: str) -> str:
        """Return the commit's hash. `commit` may also be the hash of an annotated tag."""
        if found := self._commit(commit) or self._fetch_unlisted(commit):
            return found
        raise InputError(
            "unknown-commit", f"{self.url} does not have the commit {commit}.", "Push that commit there first."
        )

    def require(self, commit: str, tags: Mapping[str, str] | None = None) -> None:
        """Make sure that the mirror has `commit` and these tags' objects. Fetch only if something is missing."""
        with self._progress.exclusive(self.folder.with_suffix(".lock"), self.url):
            if self.has(commit) and not self._missing_tags(tags or {}):
                return
            self._update(self._remote.list_refs("HEAD"))
            self._obtain(commit)
            if gone := self._missing_tags(tags or {}):
                raise InputError(
                    "unknown-ref",
                    f"{self.url} no longer has the tag {list_choices(gone)} as the lock records it.",
                    "Push the original tag again, or rebuild from a bundle.",
                )

    def _missing_tags(self, tags: Mapping[str, str]) -> list[str]:
        asked = "".join(f"{target}\n" for target in tags.values())
        found = (
            git(self.folder, "--git-dir=.", "cat-file", "--batch-check", stdin=asked, progress=self._progress)
            if tags
            else ""
        )
        missing = {line.split()[0] for line in found.splitlines() if line.endswith(" missing")}
        return [name for name, target in tags.items() if target in missing]

    def has(self, commit: str) -> bool:
        return self.folder.is_dir() and self._commit(commit) is not None

    def is_on_branch_or_tag(self, commit: str) -> bool:
        return bool(self._git("for-each-ref", "--count=1", f"--contains={commit}", "refs/heads", "refs/tags"))

    def pack(self, objects: list[str], folder: Path) -> None:
        """Write a pack of these objects and their history into `folder`, with the `shallow` file if there is one."""
        arguments = ("--git-dir=.", "pack-objects", "--quiet", "--revs", str(folder / "history"))
        git(self.folder, *arguments, stdin="\n".join(objects) + "\n", progress=self._progress)
        if (self.folder / "shallow").exists():
            shutil.copyfile(self.folder / "shallow", folder / "history.shallow")

    def take_pack(self, pack: Path) -> None:
        """Add a pack, whose file is named after its commit."""
        self._create(object_format_of(pack.stem))
        self._git("index-pack", str(shutil.copy(pack, self.folder / "objects/pack" / f"pack-{pack.name}")))
        if (shallow_file := pack.with_suffix(".shallow")).exists():
            shutil.copyfile(shallow_file, self.folder / "shallow")

    def commit_time(self, commit: str) -> int:
        return int(self._git("log", "-1", "--format=%ct", commit).strip() or 0)

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--format=%s", commit).encode(errors="replace").decode().strip()[:200]

    def visible_tags(self, commit: str) -> dict[str, str]:
        """Return the tags in a commit's history, the only ones that can affect its version."""
        listing = self._git(
            "for-each-ref", f"--merged={commit}", "--format=%(refname:strip=2) %(objectname)", "refs/tags"
        )
        return {name: target for name, _, target in (line.partition(" ") for line in listing.split("\n") if line)}

    def tree(self, commit: str) -> dict[str, TreeEntry]:
        entries = {}
        for record in split_records(self._git("ls-tree", "-r", "-z", commit)):
            description, _, path = record.partition("\t")
            mode, _, object_id = description.split()
            entries[path] = TreeEntry(mode, object_id)
        return entries

    def config_in(self, commit: str, path: str) -> dict[str, str]:
        """Read a committed file in git's configuration format. One that is missing or broken has no keys."""
        try:
            listing = self._git("config", "--no-includes", "--blob", f"{commit}:{path}", "--list", "-z")
        except GitError:
            return {}
        return {key: value for key, _, value in (record.partition("\n") for record in split_records(listing))}

    def submodule_urls(self, commit: str) -> dict[str, str]:
        """Map submodule paths to URLs, from `.gitmodules`. Submodules with `update = none` are left out."""
        values = self.config_in(commit, ".gitmodules")
        names = [key.removesuffix(".path") for key in values if key.startswith("submodule.") and key.endswith(".path")]
        return {
            values[f"{name}.path"].rstrip("/"): values[f"{name}.url"]
            for name in names
            if f"{name}.url" in values and values.get(f"{name}.update") != "none"
        }

    def _look_up(self, ref: str, branches: list[str], tags: list[str]) -> Revision | None:
        if ref in branches and ref in tags:
            raise InputError(
                "ambiguous-ref",
                f"{self.url} has both a branch and a tag named {ref!r}.",
                f"Ask for refs/heads/{ref} or refs/tags/{ref}.",
            )
        for kind, prefix, names in ((RefKind.BRANCH, "refs/heads/", branches), (RefKind.TAG, "refs/tags/", tags)):
            name = ref.removeprefix(prefix)
            # A full name means that ref, even if a branch has been called `refs/tags/v1`.
            if (
                name in names
                and (name != ref or not ref.startswith("refs/"))
                and (commit := self._commit(prefix + name))
            ):
                return Revision(Ref(kind, name), commit, name if kind is RefKind.BRANCH else None)
        commit = self._commit(ref) if _COMMIT.fullmatch(ref) else None
        if commit is None and (ref.startswith("refs/") or re.fullmatch(OBJECT_ID, ref.lower())):
            commit = self._fetch_unlisted(ref)
        return Revision(Ref(RefKind.COMMIT, commit), commit) if commit else None

    def _fetch_unlisted(self, name: str) -> str | None:
        """Fetch a commit that no branch or tag reaches, such as a pull request's. Return its hash, or None."""
        kept_as = f"refs/unlisted/{digest_of(name)[:16]}"
        try:
            self._fetch(f"+{name}:{kept_as}")
        except InputError:
            return None
        return self._commit(kept_as)

    def _commit(self, name: str) -> str | None:
        try:
            return self._git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except GitError:
            return None

    def _update(self, head: str) -> None:
        """Fetch every branch and tag. `head` is the remote's listing of HEAD, whose hash tells its object format."""
        listed = re.search(rf"^({OBJECT_ID})\t", head or self._remote.list_refs(), re.MULTILINE)
        wanted = object_format_of(listed[1] if listed else "")
        # The repository was empty when it was first mirrored, or another one has taken its URL.
        if listed and self.folder.is_dir() and self._git("rev-parse", "--show-object-format").strip() != wanted:
            remove_tree(self.folder)
        self._create(wanted)
        self._fetch(*_ALL_REFS)

    def _create(self, object_format: str) -> None:
        if not self.folder.is_dir():
            with scratch_folder(self._remotes.root) as scratch:
                options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
                git(scratch, "init", *options, "mirror", progress=self._progress)
                (scratch / "mirror").rename(self.folder)

    def _fetch(self, *refspecs: str) -> None:
        # We hold the mirror's lock, so any git lock file is left over from a killed fetch.
        for stale in [*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")]:
            stale.unlink()
        options = ["--quiet", "--prune", "--no-tags", "--update-shallow", "--no-write-fetch-head"]
        if (self.folder / "shallow").exists():
            options.append("--unshallow")  # the remote may have gained its history since
        with self._check.fetching():
            self._remote.fetch(self.folder, options, list(refspecs))

    def _git(self, *arguments: str) -> str:
        try:
            return git(self.folder, "--git-dir=.", *arguments, progress=self._progress)
        except GitError as error:
            if error.reason and arguments[0] != "config":  # otherwise, what was asked for is merely absent
                distrust(self.folder)
            raise
