"""Reports what the repair changed in a wheel, so that none of it is silent."""

from collections.abc import Iterator

from wheelyard.core.errors import list_choices
from wheelyard.core.records import Finding
from wheelyard.workers.inside.changes import ChangeKind
from wheelyard.workers.inspection.facts import BuildFacts

_MESSAGES = {
    ChangeKind.PROGRAM_LOST_LIBPYTHON: (
        Finding.error,
        "These programs embed Python, and cannot start once the link to libpython is removed, as manylinux requires: "
        '{}. If your users have that library, add repair.exclude = ["libpython*"] to the recipe.',
    ),
    ChangeKind.LINK_FLATTENED: (
        Finding.warning,
        "A wheel cannot hold symbolic links, so these are text files with their target's name, as pip would install "
        "them: {}. Have the build copy the files instead.",
    ),
    ChangeKind.RUN_PATH_REMOVED: (
        Finding.info,
        "Removed run paths that do not start with $ORIGIN: {}. If a library is loaded from one at run time, use a run "
        "path that starts with $ORIGIN, or have users set LD_LIBRARY_PATH.",
    ),
    ChangeKind.RUN_PATH_ADDED: (Finding.info, "Added run paths to libraries of the wheel or of a dependency: {}."),
    ChangeKind.RUN_PATH_MADE_RELATIVE: (
        Finding.info,
        "Made run paths into the build's environment relative, so that they lead into the user's: {}.",
    ),
    ChangeKind.FILE_IGNORED: (Finding.info, "Neither repaired nor inspected, as repair.ignore asks: {}."),
    ChangeKind.LIBRARY_RENAMED: (Finding.info, "Linked to a library by the name of its installed file: {}."),
    ChangeKind.LIBPYTHON_UNLINKED: (
        Finding.info,
        "Removed the link to libpython, since the running Python has its symbols: {}.",
    ),
    ChangeKind.FILES_MOVED: (
        Finding.info,
        "Moved to the top of the wheel, which is installed in site-packages too: {}.",
    ),
    ChangeKind.ENTRY_DROPPED: (Finding.info, "Left out of the wheel's zip: {}."),
}


def made_by_repair(facts: BuildFacts) -> Iterator[Finding]:
    # Before 3.8, distutils links every module to our Python's library by itself.
    not_the_projects = ChangeKind.LIBPYTHON_UNLINKED if facts.lock.target.python_version < (3, 8) else None
    for wheel in facts.wheels:
        for kind, (finding, message) in _MESSAGES.items():
            changes = [change for change in wheel.changes if change.kind is kind and kind is not not_the_projects]
            if listed := [f"{each.path} ({each.detail})" if each.detail else each.path for each in changes]:
                yield finding(kind.value, message.format(list_choices(listed)))
