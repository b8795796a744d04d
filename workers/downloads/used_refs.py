"""Decides which part of a repository a job has used.

A replay shows only that part, so it must be enough. It must also be no more, as other branches come and go.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from wheelyard.workers.downloads.git_activity import GitCommand
from wheelyard.workers.downloads.snapshots import BRANCHES, TAGS, Snapshot

_MOST_CHECKOUTS = 100
# What surrounds the names in `v1^{commit}`, `main~2:file`, `one..other` and `--branch=main`.
_REVISION_SYNTAX = re.compile(r"[~^:=+]|@\{|\.\.\.?")
_REF_FOLDER = re.compile(r"^(refs/(heads|tags|remotes/[^/]+)|remotes/[^/]+|[^/]+)/")
_HASH = re.compile(r"[0-9a-f]{4,64}")
_FETCHING = ("fetch", "pull", "ls-remote")


@dataclass(frozen=True)
class UsedPart:
    # The last one that was checked out, or else one that stands for the rest. None if nothing led to a commit.
    commit: str | None
    commits: set[str]
    refs: dict[str, str]


def used_part(
    snapshot: Snapshot, url: str, asked: set[str], checked_out: Sequence[str], commands: Sequence[GitCommand]
) -> UsedPart:
    refs, default = snapshot.refs, f"{BRANCHES}{snapshot.default_branch}"
    names = {name for command in commands for name in _refs_used_by(command, refs, default)}
    hashes = {word for command in commands for word in _words_of(command) if _HASH.fullmatch(word.lower())}
    commit_of = snapshot.commits_of({*refs.values(), *asked, *checked_out, *hashes})
    checkouts = [each for each in checked_out if each in commit_of][-_MOST_CHECKOUTS:]

    # Nothing is known of what another client than git did with a fetch.
    is_traced = any(url.rstrip("/") in command.contacted for command in commands)
    fetched = asked - snapshot.offered if checkouts and is_traced else asked
    names |= {name for name, target in refs.items() if target in fetched}
    if not (names or fetched or checkouts):
        names = set(refs)
    commits = {commit_of[each] for each in (*hashes, *fetched, *map(refs.__getitem__, names)) if each in commit_of}
    # A checkout that no command has named came from a branch in some other way.
    follows = any(command.follows_branches and command.contacted for command in commands)
    unexplained = set(checkouts) - (set() if follows else commits)
    names |= {name for name, target in refs.items() if target in unexplained}
    commits |= unexplained
    names |= snapshot.tags_leading_to(commits)

    used = {name: refs[name] for name in sorted(names)}
    candidates = (*checkouts[-1:], used.get(default), *sorted(commits))
    commit = next((commit_of.get(each, each) for each in candidates if each), None)
    # A ref's commit needs no second entry, unless it was checked out: a shallow clone must find it at a branch.
    by_ref = {commit_of.get(target) for target in used.values()}
    return UsedPart(commit, (commits - by_ref) | {*checkouts} | {commit_of[h] for h in hashes if h in commit_of}, used)


def _words_of(command: GitCommand) -> Iterator[str]:
    for word in command.words:
        yield from (word, *_REVISION_SYNTAX.split(word))


def _refs_used_by(command: GitCommand, refs: Mapping[str, str], default: str) -> set[str]:
    words = set(_words_of(command))
    short = {*words, *(_REF_FOLDER.sub("", word) for word in words)}
    named = {folder + word for word in short for folder in (BRANCHES, TAGS)} & refs.keys()
    if not command.is_top_level:  # git's own helpers list every ref, and clone submodules without using a branch
        return named
    if _uses_default_branch(command, words, has_ref=bool(named)):
        named |= {default} & refs.keys()
    return named or {name for name in refs if name.startswith(_folders_listed_by(command.name, words))}


def _uses_default_branch(command: GitCommand, words: set[str], *, has_ref: bool) -> bool:
    if any(word.endswith("/HEAD") for word in words) or (command.name in _FETCHING and "HEAD" in words):
        return True
    if command.name == "clone":
        takes_one_branch = "--single-branch" in words or ("--depth" in words and "--no-single-branch" not in words)
        has_chosen = "--revision" in words or (has_ref and bool(words & {"-b", "--branch"}))
        return not has_chosen and (takes_one_branch or not words & {"-n", "--no-checkout"})
    return command.name in ("fetch", "pull") and any(
        word.rstrip("/") in command.contacted for word in command.words[-1:]
    )


def _folders_listed_by(name: str, words: set[str]) -> tuple[str, ...]:
    """Return the kinds of ref that a command's output depends on, if it names no ref."""
    reads_history = name in ("log", "rev-list", "describe")
    if name in ("ls-remote", "show-ref", "for-each-ref"):
        only_tags = words & {"--tags", "-t", "refs/tags"} or any(word.startswith(TAGS) for word in words)
        return (TAGS,) if only_tags and not words & {"--heads", "--branches"} else (BRANCHES, TAGS)
    if (reads_history and "--all" in words) or (name == "branch" and words & {"-r", "-a", "--remotes", "--all"}):
        return (BRANCHES, TAGS)
    if name == "tag":
        return () if words & {"--points-at", "--merged"} else (TAGS,)
    return (TAGS,) if reads_history and ("--contains" if name == "describe" else "--tags") in words else ()
