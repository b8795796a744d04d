"""Prints which projects give the same bytes twice, with Wheelyard and with cibuildwheel."""

import sys
import tempfile
from pathlib import Path

from benchmarks import ours
from benchmarks.peer import Peer
from wheelyard.core.files import sha256_of
from wheelyard.core.records import Build

EXAMPLES = {
    "saxpy": [str(ours.ROOT / "examples/saxpy"), "--gpu"],
    "paddle-operator": [str(ours.ROOT / "examples/paddle-operator"), "--against", "paddlepaddle==3.3"],
}


def our_verdict(built: Build) -> str:
    return "; ".join([built.verdict, *(f"{each.path}, {each.place}: {each.cause}" for each in built.differences)])


def peer_verdicts(folder: Path, built: Build) -> list[str]:
    lock_file = ours.lock_of(built)
    peer, verdicts = Peer(folder, lock_file), []
    try:
        for options in ({}, {"SOURCE_DATE_EPOCH": str(lock_file.inputs.source.epoch)}):
            hashes = {sha256_of(peer.build(peer.unpack_source(folder / "source"), options)) for _ in range(2)}
            verdicts.append("same" if len(hashes) == 1 else "differs")
    finally:
        peer.remove_image()
    return verdicts


def main(names: list[str]) -> None:
    root = Path(tempfile.mkdtemp(prefix="wheelyard-benchmark-"))
    print(f"Logs and wheels are in {root}", file=sys.stderr)
    print("| Project | Wheelyard | cibuildwheel | With `SOURCE_DATE_EPOCH` |\n|---|---|---|---|", flush=True)
    for name in names or [*ours.RELEASES, *EXAMPLES]:
        cells = [f"{name} {ours.RELEASES.get(name, '')}".strip()]
        try:
            [built] = ours.build(root / name, *(EXAMPLES.get(name) or ours.release_arguments(name)), "--verify")
            cells.append(our_verdict(built))
            cells += ["has no PEP 517 backend", ""] if name in EXAMPLES else peer_verdicts(root / name, built)
        except RuntimeError as error:
            cells.append(str(error))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
