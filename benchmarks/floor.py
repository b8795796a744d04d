"""The floor: a project's bare compile in a warm build tree, with no start of a container, repair or test."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import timed
from benchmarks.peer import Peer

_LONGEST_SECONDS = "7200"


class WarmTree:
    """A running container of the peer's image, with a copy of the source in /project."""

    def __init__(self, container: str, source: Path) -> None:
        self._container = container
        self._source = source

    def run(self, script: str) -> str:
        command = ["docker", "exec", "--workdir=/project", self._container, "bash", "-e", "-c", script]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode != 0:
            raise RuntimeError(f"`{script}` failed in the warm tree:\n{result.stdout[-3000:]}")
        return result.stdout

    def seconds_after_change(self, changed: Path, script: str) -> float:
        """Copy one file from the source, and time `script` inside the container."""
        self.run(f"cp /host{changed} {changed.relative_to(self._source)}")
        started, ended = self.run(f"started=$EPOCHREALTIME\n{script}\necho $started $EPOCHREALTIME").split()[-2:]
        return float(ended) - float(started)


@contextmanager
def warm_tree(peer: Peer, source: Path, shared: Path, env: Mapping[str, str] | None = None) -> Iterator[WarmTree]:
    """The build requirements are installed. `shared` holds the source and the peer's folder, and is under /host."""
    options = ["--detach", "--rm", "--network=none", f"--volume={shared}:/host{shared}"]
    options += [f"--env={name}={value}" for name, value in peer.variables(**env or {}).items()]
    # These are mounted, as in our builds, since fuse-overlayfs would make the floor slower than it is.
    options += [f"--volume={folder}:{prefix}:ro" for prefix, folder in peer.tool_folders().items()]
    options += ["--volume=/project", "--volume=/tmp"]
    command = ["docker", "run", *options, peer.tag, "sleep", _LONGEST_SECONDS]
    container = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    try:
        tree = WarmTree(container, source)
        tree.run(f"cp -r /host{source}/. . && python -m venv /tmp/env")
        tree.run(f"/tmp/env/bin/pip install {' '.join(peer.requirements)}")
        yield tree
    finally:
        subprocess.run(["docker", "rm", "--force", "--volumes", container], check=True, capture_output=True)


def empty_docker_run(image: str) -> float:
    return timed(lambda: subprocess.run(["docker", "run", "--rm", "--network=none", image, "true"], check=True))
