"""A Docker engine with no images, for one measurement. Starting it needs root.

It has its own storage and socket, and its own mount, network and process namespaces. So it cannot touch the machine's
engine or firewall, and nothing of it outlives the measurement.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker
import docker.errors

_START_SECONDS = 120
_LONGEST_LIFE_SECONDS = 3600


@contextmanager
def empty_engine(folder: Path) -> Iterator[str]:
    """Run the machine's `dockerd` with the storage driver of its usual engine, and give the value for DOCKER_HOST."""
    with closing(docker.from_env()) as usual:
        driver = usual.info()["Driver"]
    url = f"unix://{folder}/engine.sock"
    configuration = {"hosts": [url], "data-root": str(folder / "storage"), "storage-driver": driver}
    folder.mkdir(parents=True)
    (folder / "daemon.json").write_text(json.dumps({**configuration, "bridge": "none", "iptables": False}))
    apart = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"]
    script = f'mount -t tmpfs tmpfs /run; timeout {_LONGEST_LIFE_SECONDS} dockerd --config-file "$0"; exit'
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*apart, "sh", "-ec", script, folder / "daemon.json"], stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"dockerd did not start: {(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.1)
        yield url
    finally:
        process.kill()
        process.wait()


def _answers(url: str) -> bool:
    with suppress(docker.errors.DockerException, OSError), closing(docker.APIClient(url)) as api:
        return bool(api.ping())
    return False
