"""Picks the sandbox that the settings ask for."""

from wheelyard.core.errors import ServiceError
from wheelyard.images.store import LayerStore
from wheelyard.service.installation import installation_id
from wheelyard.service.settings import Settings
from wheelyard.workers.sandbox.bubblewrap import BubblewrapSandbox
from wheelyard.workers.sandbox.docker_engine import DockerSandbox
from wheelyard.workers.sandbox.interface import Sandbox


def open_sandbox(settings: Settings, layers: LayerStore) -> Sandbox:
    if settings.sandbox == "bubblewrap":
        return BubblewrapSandbox(layers)
    try:
        return DockerSandbox(layers, installation_id(settings), settings)
    except ServiceError as error:
        if settings.sandbox == "docker":
            raise
        fallback = BubblewrapSandbox(layers)
        fallback.notice = f"{error.message}. {fallback.notice}"
        return fallback
