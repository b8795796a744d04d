"""A look at the Docker engine from outside the product."""

from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import docker

from support.commands import wait_for


@cache
def answers():
    try:
        with closing(docker.from_env(timeout=10)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def containers_of(data):
    """The containers, running or not, of the installation in this data folder."""
    if not answers() or not (data / "installation-id").exists():
        return []
    label = f"dev.wheelyard.installation={(data / 'installation-id').read_text().strip()}"
    with closing(docker.from_env()) as client:
        return client.containers.list(all=True, filters={"label": label}, ignore_removed=True)


def assert_containers_have_ended(data):
    """None may still run once a build has ended. The engine may still be removing the last one."""
    assert [container.name for container in containers_of(data) if container.status in ("created", "running")] == []
    wait_for(lambda: containers_of(data) == [])


def attempts_in_containers(data):
    """An attempt has several containers, since the later ones start early."""
    return {container.labels["dev.wheelyard.owner"] for container in containers_of(data)}


def bubblewraps_of(folder):
    """Return the ids of the bwrap processes that have mounted something below `folder`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            program, *arguments = path.read_bytes().split(b"\0")
            if program.endswith(b"bwrap") and any(each.startswith(bytes(folder)) for each in arguments):
                found.append(int(path.parent.name))
    return found
