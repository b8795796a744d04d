"""The images in a container engine: loading and removing ours, and pinning a user's."""

import json
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
import docker.auth
import docker.errors

from wheelyard.core.errors import InputError
from wheelyard.core.files import CHUNK, write_atomically
from wheelyard.core.progress import Progress
from wheelyard.core.usage import use
from wheelyard.images.archive import IMAGE_LABEL, Archive, ImageArchive
from wheelyard.images.hollow import hollow_archive, hollow_tag
from wheelyard.images.layers import FILE_TIME, Image, OwnImage
from wheelyard.images.store import LayerStore
from wheelyard.workers.sandbox.docker_api import ENGINE_ERRORS, engine_errors

# Registries refuse a larger configuration, so a larger file is a layer.
_LARGEST_CONFIGURATION = 4 << 20


@dataclass(frozen=True)
class EngineImage:
    id: str
    tag: str | None
    size: int


@dataclass(frozen=True)
class EngineImages:
    api: docker.APIClient
    # Waits as long as a whole image takes to copy.
    patient_api: docker.APIClient
    layers: LayerStore
    records: Path
    # The containerd image store names an image by its manifest, which changes with the layers' compression.
    named_by_manifest: bool

    def has(self, name: str) -> bool:
        with engine_errors("Docker could not look up an image"), suppress(docker.errors.NotFound):
            return bool(self.api.inspect_image(name))
        return False

    def provide(self, image: Image, progress: Progress, *, hollow: bool = False) -> None:
        """Assemble and load one of our images, unless the engine has it. A hollow one also needs its layers here."""
        tag = hollow_tag(image) if hollow else image.tag
        if not use(record := self.layers.use_record(tag)):
            write_atomically(record, "")
        if self.has(tag) and (not hollow or self.layers.has_all(image.layers)):
            return
        layers = self.layers.assemble(image, progress)
        with self.layers.exclusive(image, progress):
            if not self.has(tag):
                with hollow_archive(image, layers) if hollow else nullcontext(ImageArchive(image, layers)) as archive:
                    self.load(archive, progress)

    def load(self, archive: Archive, progress: Progress) -> None:
        started = time.monotonic()
        with engine_errors(f"Docker did not load {archive.tag}"):
            known = self._count_known_layers(archive)
            progress.say(f"Loading {archive.tag} into Docker ({archive.size(known) / 1e6:.0f} MB)")
            try:
                self._send(archive, known, progress)
            except docker.errors.DockerException:
                if not known:
                    raise
                progress.say(f"The engine wants every layer ({archive.size(0) / 1e6:.0f} MB)")
                self._send(archive, 0, progress)
        progress.say(f"The image is ready ({time.monotonic() - started:.0f} s)")

    def pin(self, name: str, progress: Progress) -> OwnImage:
        with engine_errors("Docker could not look up an image"):
            try:
                if not self.has(name):
                    progress.say(f"Pulling {name}")
                    _follow(self.api.pull(name, stream=True, decode=True), progress)
                found = self.api.inspect_image(name)
            except docker.errors.DockerException as error:
                raise InputError(
                    "unknown-image",
                    f"The engine does not have {name}, and cannot pull it: {getattr(error, 'explanation', error)}",
                    "Check the name, or bring the image to the worker with `docker pull` or `docker load`.",
                ) from error
            configuration = self._configuration_digest(name, found, progress) if self.named_by_manifest else found["Id"]
        pairs = (entry.partition("=") for entry in found["Config"].get("Env") or ())
        return OwnImage(
            name=name,
            id=configuration,
            id_in_engine=found["Id"],
            other_ids=frozenset({found["Id"], *(each.partition("@")[2] for each in found.get("RepoDigests") or ())}),
            env={variable: value for variable, _, value in pairs},
        )

    def ours(self) -> list[EngineImage]:
        """List Wheelyard's images. Images built on top of them inherit our label, but not our fixed creation date."""
        with engine_errors("Docker did not list its images"):
            listed = self.api.images(filters={"label": IMAGE_LABEL})
        found = []
        for image in (image for image in listed if image["Created"] == FILE_TIME):
            tags = [_short_name(tag) for tag in image["RepoTags"] or () if tag != "<none>:<none>"]
            ours = [tag for tag in tags if tag.startswith("wheelyard/")]
            found += [EngineImage(image["Id"], tag, image["Size"]) for tag in (ours if tags else [None])]
        return found

    def remove(self, name: str) -> bool:
        """Remove an image unless a container or another image uses it. Return whether it was removed."""
        with engine_errors("Docker did not remove an image"), suppress(docker.errors.APIError):
            return bool(self.api.remove_image(name))
        return False

    def _count_known_layers(self, archive: Archive) -> int:
        """How many of the lowest layers the engine has from our other images."""
        most = 0
        for image_id in self.api.images(quiet=True, filters={"label": IMAGE_LABEL}):
            with suppress(docker.errors.NotFound):
                theirs = self.api.inspect_image(image_id)["RootFS"].get("Layers") or []
                shared = [count for count in range(len(theirs)) if theirs[:count] == archive.diff_ids[:count]]
                most = max([most, *shared])
        return most

    def _send(self, archive: Archive, skip: int, progress: Progress) -> None:
        def chunks() -> Iterator[bytes]:
            for chunk in archive.chunks(docker.auth.INDEX_NAME, skip):
                progress.check()
                yield chunk

        try:
            _follow(self.patient_api.load_image(chunks(), quiet=True), progress)
        except docker.errors.DockerException:
            with suppress(*ENGINE_ERRORS):
                self.api.remove_image(archive.tag)  # the containerd store keeps an image that it could not unpack
            raise

    def _configuration_digest(self, name: str, found: Mapping[str, Any], progress: Progress) -> str:
        """Return the id that other stores give this image. Only an export shows it, so it is remembered."""
        record = self.records / f"configuration-of-{found['Id'].removeprefix('sha256:')}"
        with suppress(FileNotFoundError):
            return record.read_text()
        progress.say(f"Reading the configuration of {name}, which is needed only once")
        url = f"{self.api.base_url}/v{self.api.api_version}/images/{found['Id']}/get"
        with closing(self.patient_api.get(url, stream=True, timeout=self.patient_api.timeout)) as response:
            response.raise_for_status()
            with suppress(tarfile.TarError), tarfile.open(fileobj=response.raw, mode="r|", bufsize=CHUNK) as export:
                for member in export:
                    progress.check()
                    file = export.extractfile(member) if member.size <= _LARGEST_CONFIGURATION else None
                    if file and _layers_listed_in(file.read()) == found["RootFS"]["Layers"]:
                        write_atomically(record, digest := member.name.removeprefix("blobs/").replace("/", ":"))
                        return digest
        raise docker.errors.DockerException(f"the export of {name} lacks its configuration")


def _follow(messages: Iterable[Mapping[str, Any]], progress: Progress) -> None:
    """Read an engine's progress messages to their end, and raise the error that one of them reports."""
    for message in messages:
        progress.check()
        text = message.get("stream", "")
        if error := message.get("error") or message.get("errorDetail", {}).get("message"):
            raise docker.errors.DockerException(error)
        if text.startswith("Error"):  # from the containerd store, which then reports success
            raise docker.errors.DockerException(text.strip())


def _layers_listed_in(content: bytes) -> object:
    with suppress(ValueError, LookupError, TypeError):
        return json.loads(content)["rootfs"]["diff_ids"]
    return None


def _short_name(tag: str) -> str:
    """Podman lists a short name under the registry that it takes for the default."""
    return tag.removeprefix(f"{docker.auth.INDEX_NAME}/").removeprefix("localhost/")
