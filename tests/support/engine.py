"""A look at the Docker engine from outside the product."""

from contextlib import closing
from functools import cache

import docker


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


def attempts_in_containers(data):
    """An attempt has several containers, since the later ones start early."""
    return {container.labels["dev.wheelyard.owner"] for container in containers_of(data)}
