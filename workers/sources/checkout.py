"""Makes a fresh, self-contained repository from a mirror."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelyard.core.git import GitError, git, object_format_of, split_records
from wheelyard.core.progress import Progress
from wheelyard.workers.sources.mirror_checks import distrust

# The tree changes owner before the build. With these settings, git in the sandbox still sees it as unchanged.
_LOCAL_CONFIG = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n"


def check_out(
    mirror: Path,
    folder: Path,
    *,
    commit: str,
    branch: str | None,
    tags: Mapping[str, str],
    progress: Progress,
    with_files: bool = True,
) -> None:
    """Copy the commit's history and the given tags, and nothing else: no other branch, and no remote's address."""
    folder.mkdir(parents=True, exist_ok=True)
    options = ("--initial-branch=wheelyard-unborn", f"--object-format={object_format_of(commit)}")
    git(folder, "init", "--quiet", "--template=", *options, progress=progress)
    with (folder / ".git/config").open("a") as config:
        config.write(_LOCAL_CONFIG)
    wanted = [f"{commit}:refs/heads/{branch}" if branch else commit]
    wanted += [f"{target}:refs/tags/{name}" for name, target in tags.items()]
    try:
        git(
            folder,
            *("fetch", "--quiet", "--no-tags", "--update-shallow", "--update-head-ok", "--no-write-fetch-head"),
            "--keep",
            "--upload-pack=git -c safe.directory='*' -c uploadpack.allowAnySHA1InWant=true upload-pack",
            *("--stdin", "--", str(mirror)),
            stdin="\n".join(wanted) + "\n",
            config={"core.logAllRefUpdates": "false"},
            progress=progress,
        )
    except GitError:
        distrust(mirror)
        raise
    (folder / ".git/HEAD").write_text(f"ref: refs/heads/{branch}\n" if branch else f"{commit}\n", "utf-8")
    git(folder, "read-tree", "--reset", *(["-u"] if with_files else []), commit, progress=progress)


def mark_as_added(folder: Path, paths: Sequence[str], progress: Progress) -> None:
    """Mark files added since the commit as tracked, for backends that package only the files that git tracks."""
    options = ("--force", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
    git(folder, "--literal-pathspecs", "add", *options, stdin="\0".join(paths), progress=progress)


def refresh_index(folder: Path, progress: Progress) -> None:
    git(folder, "update-index", "-q", "--ignore-submodules", "--refresh", progress=progress)


def freeze_status(folder: Path, progress: Progress) -> None:
    """Make git ignore the build's changes to tracked files, so that the version does not become "dirty" midway."""
    changed = set(
        split_records(git(folder, "diff-files", "--name-only", "-z", "--ignore-submodules", progress=progress))
    )
    clean = [path for path in split_records(git(folder, "ls-files", "-z", progress=progress)) if path not in changed]
    assume_unchanged(folder, clean, progress)


def assume_unchanged(folder: Path, paths: Sequence[str], progress: Progress) -> None:
    git(folder, "update-index", "--assume-unchanged", "-z", "--stdin", stdin="\0".join(paths), progress=progress)
