"""The stores and the sandbox that all the builds of a process share."""

import threading

from wheelyard.core.downloads import Downloader
from wheelyard.core.installation import installation_id
from wheelyard.core.settings import Settings
from wheelyard.images.store import LayerStore
from wheelyard.storage.store import ArtifactStore
from wheelyard.workers.runtime.build_cache import BuildCache
from wheelyard.workers.sandbox.choice import open_sandbox
from wheelyard.workers.sandbox.interface import Sandbox


class WorkerResources:
    def __init__(self, settings: Settings, installation: str | None = None, sandbox: Sandbox | None = None) -> None:
        self.settings = settings
        # Those of the process, which say where work folders are. They differ from `settings` only after `apart`.
        self.process_settings = settings
        self._installation = installation
        self.downloader = Downloader(
            settings.cache / "downloads", tries=settings.download_tries, ca_bundle=settings.ca_bundle
        )
        self.layers = LayerStore(
            settings.cache / "layers", self.downloader, settings.conda_channel, settings.debian_mirror
        )
        self.artifacts = ArtifactStore(settings)
        self.build_cache = BuildCache(self.artifacts)
        self._sandbox = sandbox
        self._choosing = threading.Lock()

    def apart(self, settings: Settings, artifacts: ArtifactStore) -> "WorkerResources":
        """Return resources that share only the sandbox and the layers, in whose making no project code runs."""
        other = WorkerResources(settings, self._installation, self.sandbox)
        other.process_settings, other.layers = self.process_settings, self.layers
        other.downloader.trust = self.downloader.trust
        other.artifacts, other.build_cache = artifacts, BuildCache(artifacts)
        return other

    @property
    def installation(self) -> str:
        return self._installation or installation_id(self.settings)

    @property
    def sandbox(self) -> Sandbox:
        """The sandbox. It is chosen on first use, so that bad input is reported even where no sandbox works."""
        with self._choosing:
            if self._sandbox is None:
                self._sandbox = open_sandbox(self.settings, self.layers, self.installation)
            return self._sandbox
