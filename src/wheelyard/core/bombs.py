"""Refuses zip bombs: archives that unpack to an implausible size or number of files."""

from wheelyard.core.limits import ALWAYS_UNPACKED, LARGEST_EXPANSION, MOST_MEMBERS


def check_expansion(packed: int, unpacked: int, members: int) -> None:
    if members > MOST_MEMBERS:
        raise ValueError(f"it holds over {MOST_MEMBERS:,} files")
    if unpacked > max(ALWAYS_UNPACKED, packed * LARGEST_EXPANSION):
        raise ValueError(
            f"its {packed / 1e6:.1f} MB would unpack to over {LARGEST_EXPANSION} times that, as a zip bomb does"
        )
