"""Refuses archives that would unpack to far more than any honest one."""

_HARMLESS_SIZE = 512 << 20
_HIGHEST_RATIO = 100
_MOST_MEMBERS = 1_000_000


def check_expansion(packed: int, unpacked: int, members: int) -> None:
    if members > _MOST_MEMBERS:
        raise ValueError(f"it holds over {_MOST_MEMBERS:,} files")
    if unpacked > max(_HARMLESS_SIZE, packed * _HIGHEST_RATIO):
        raise ValueError(
            f"its {packed / 1e6:.1f} MB would unpack to over {_HIGHEST_RATIO} times that, as a zip bomb does"
        )
