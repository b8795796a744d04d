"""Picks the sandbox that the settings ask for."""

from wheelyard.core.errors import ServiceError
from wheelyard.core.settings import Settings
from wheelyard.images.store import LayerStore
from wheelyard.workers.sandbox.bubblewrap import BubblewrapSandbox
from wheelyard.workers.sandbox.docker_engine import DockerSandbox
from wheelyard.workers.sandbox.interface import Sandbox


def open_sandbox(settings: Settings, layers: LayerStore, installation: str) -> Sandbox:
    if settings.sandbox == "bubblewrap":
        return BubblewrapSandbox(layers, settings)
    try:
        engine = DockerSandbox(layers, installation, settings)
        engine.get_ready()
    except ServiceError as error:
        if settings.sandbox == "docker":
            raise
        return BubblewrapSandbox(layers, settings, instead_of=error)
    return engine


def open_docker(settings: Settings, layers: LayerStore, installation: str) -> DockerSandbox | None:
    try:
        return None if settings.sandbox == "bubblewrap" else DockerSandbox(layers, installation, settings)
    except ServiceError:
        return None
