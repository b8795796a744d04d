"""A tree as it was last read. Comparing every ctime, a folder's too, is quicker than listing the tree again."""

import os
from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class TreeListing:
    # The names in each folder, joined by slashes.
    folders: Mapping[str, bytes]
    ctimes: "array[int]"
    fingerprint: str

    @classmethod
    def of(cls, statuses: Mapping[str, os.stat_result], fingerprint: str) -> Self:
        """`statuses` has the entries of each folder together, as `statuses_below` gives them."""
        names = defaultdict[str, list[str]](list)
        for parent, _, name in (path.rpartition("/") for path in statuses):
            names[parent].append(name)
        folders = {parent: os.fsencode("/".join(each)) for parent, each in names.items()}
        return cls(folders, array("q", (status.st_ctime_ns for status in statuses.values())), fingerprint)

    def still_holds(self, root: Path) -> bool:
        ctimes = array("q")
        try:
            for parent, names in self.folders.items():
                descriptor = os.open(f"{root}/{parent}", os.O_RDONLY | os.O_DIRECTORY)
                try:
                    ctimes.extend([os.lstat(name, dir_fd=descriptor).st_ctime_ns for name in names.split(b"/")])
                finally:
                    os.close(descriptor)
            # The root's ctime tells only when it was last used.
            return ctimes == self.ctimes and b"/".join(os.listdir(bytes(root))) == self.folders.get("")  # noqa: PTH208
        except OSError:
            return False
