"""Has ninja start with the files that have probably changed, so that cache hits fill the other cores meanwhile."""

import os
import re
from collections.abc import Collection

# A statement with one output, its rule and its first input, and then its variables.
_STATEMENT = re.compile(rb"^build \S+: (\S+) (\S+).*\n(?: .*\n)*\n*", re.M)


def with_changed_first(manifest: bytes, folder: str, changed: Collection[str]) -> bytes:
    """Move the compiles of the `changed` sources before the others of their target, which start in this order."""
    runs: list[list[re.Match[bytes]]] = []
    for statement in _STATEMENT.finditer(manifest):
        last = runs[-1][-1] if runs else None
        if last and last.end() == statement.start() and last[1] == statement[1]:
            runs[-1].append(statement)
        else:
            runs.append([statement])

    def is_unchanged(statement: re.Match[bytes]) -> bool:
        return os.path.normpath(os.path.join(folder, os.fsdecode(statement[2]))) not in changed  # noqa: PTH118

    pieces, end = [], 0
    for run in (run for run in runs if b"_COMPILER" in run[0][1]):
        pieces += [manifest[end : run[0].start()], *(each[0] for each in sorted(run, key=is_unchanged))]
        end = run[-1].end()
    return b"".join([*pieces, manifest[end:]])
