"""What the repair changes in a wheel, apart from its tags and bundled libraries. Each kind is a finding's code."""

from enum import StrEnum
from typing import TypedDict


class ChangeKind(StrEnum):
    ENTRY_DROPPED = "entries-dropped"
    LINK_FLATTENED = "symbolic-link"
    FILES_MOVED = "files-moved"
    FILE_IGNORED = "files-ignored"
    RUN_PATH_ADDED = "run-path-added"
    RUN_PATH_REMOVED = "run-path-removed"
    RUN_PATH_MADE_RELATIVE = "run-path-made-relative"
    LIBRARY_RENAMED = "library-renamed"
    LIBPYTHON_UNLINKED = "libpython-unlinked"
    PROGRAM_LOST_LIBPYTHON = "program-needs-libpython"


class Change(TypedDict):
    kind: ChangeKind
    # The member of the wheel, and what of it changed.
    path: str
    detail: str
