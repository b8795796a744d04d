"""Reads what a job did with git: the commands in git's own trace, and the commits that its hooks saw checked out.

The job could have written anything here. That only changes which refs are recorded.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from wheelyard.core.addresses import OBJECT_ID
from wheelyard.workers.inside.proxy import CHECKED_OUT
from wheelyard.workers.runtime.folders import output_files
from wheelyard.workers.runtime.paths import OUTPUT, PROJECT

_TRACE = "git-trace"
TRACE_VARIABLES = {
    "GIT_TRACE2_EVENT": f"{OUTPUT}/{_TRACE}",
    "GIT_TRACE2_EVENT_BRIEF": "1",
    "GIT_TRACE2_EVENT_NESTING": "1",
}
_LARGEST_FILE = 64 << 20


class _Event(BaseModel):
    event: str
    # A process's own id, after those of the git processes that started it.
    sid: str
    argv: list[str] = []
    name: str = ""
    worktree: str = ""
    child_class: str = ""


@dataclass
class GitCommand:
    is_top_level: bool
    name: str = ""
    words: Sequence[str] = ()
    worktree: str = ""
    # It is `git submodule update --remote`, or runs below that.
    follows_branches: bool = False
    contacted: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class GitActivity:
    # Of any repository, in order.
    checked_out: Sequence[str] = ()
    commands: Sequence[GitCommand] = ()

    @classmethod
    def read(cls, output: Path) -> "GitActivity":
        checked_out = re.findall(OBJECT_ID, _text_of(output, CHECKED_OUT))
        return cls(checked_out, _commands_in(_text_of(output, _TRACE).split("\n")))

    def commands_on(self, url: str, all_urls: Collection[str]) -> list[GitCommand]:
        """Leave out only those that are known to have worked on another repository."""
        known, fetched_into = {each.rstrip("/") for each in all_urls}, defaultdict(set, {PROJECT: {PROJECT}})
        for command in self.commands:
            if command.worktree and command.name != "ls-remote":
                fetched_into[command.worktree] |= command.contacted & known

        def concerns(command: GitCommand) -> bool:
            subjects = command.contacted & known or fetched_into[command.worktree]
            return not subjects or url.rstrip("/") in subjects

        return list(filter(concerns, self.commands))


def _text_of(output: Path, name: str) -> str:
    for path in output_files(output, name):
        with path.open(errors="replace") as file:
            return file.read(_LARGEST_FILE)
    return ""


def _commands_in(lines: Iterable[str]) -> list[GitCommand]:
    commands: dict[str, GitCommand] = {}
    for line in lines:
        with suppress(ValidationError):
            event = _Event.model_validate_json(line)
            command = commands.setdefault(event.sid, GitCommand(is_top_level="/" not in event.sid))
            if event.event == "start":
                command.words, parent = event.argv[1:], commands.get(event.sid.rpartition("/")[0])
                command.follows_branches = "--remote" in command.words or bool(parent and parent.follows_branches)
            elif event.event == "cmd_name":
                command.name = event.name
            elif event.event == "def_repo":
                command.worktree = command.worktree or event.worktree
            elif event.child_class in ("remote-http", "remote-https"):
                command.contacted.update(url.rstrip("/") for url in event.argv[-1:])
    return list(commands.values())
