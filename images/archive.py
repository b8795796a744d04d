"""Writes stored layers in the format of `docker load`, with the same bytes on every machine."""

import hashlib
import json
import stat
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, TypeAdapter

from wheelyard.core.damage import require_no_damage
from wheelyard.core.files import CHUNK, walk
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.images.layers import FILE_TIME, Image
from wheelyard.images.store import StoredLayer

IMAGE_LABEL = "dev.wheelyard.image"

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


class _LayerTar(BaseModel):
    sha256: str
    size: int


class Archive:
    """An image in two formats that share their files, as `docker save` writes it.

    Docker's classic store reads `manifest.json`. The containerd store and Podman read the OCI layout, which is the only
    format in which they let an archive leave layers out.
    """

    def __init__(self, tag: str, settings: Mapping[str, object], layers: Sequence[StoredLayer]) -> None:
        self.tag = tag
        self._layers = layers
        self._tars = [_measure(layer) for layer in layers]
        self.diff_ids = [f"sha256:{tar.sha256}" for tar in self._tars]
        self._config = json.dumps(
            {
                "architecture": "amd64",
                "os": "linux",
                "created": datetime.fromtimestamp(FILE_TIME, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "config": settings,
                "rootfs": {"type": "layers", "diff_ids": self.diff_ids},
            },
            sort_keys=True,
        ).encode()
        self.image_id = _digest(self._config)

    def size(self, skip: int) -> int:
        return sum(tar.size for tar in self._tars[skip:])

    def chunks(self, registry: str, skip: int = 0) -> Iterator[bytes]:
        """Yield the archive without its first `skip` layers, which the engine already has.

        `registry` is the one that a short image name stands for. Nothing is pulled from there.
        """
        for name, content in self._descriptions(registry).items():
            yield _header(name, tarfile.REGTYPE, 0o644, size=len(content)) + content + _padding(len(content))
        for diff_id, layer, tar in list(zip(self.diff_ids, self._layers, self._tars, strict=True))[skip:]:
            yield _header(_blob(diff_id), tarfile.REGTYPE, 0o644, size=tar.size)
            yield from _in_large_chunks(_layer_tar(layer))
        yield _END_OF_ARCHIVE

    def _descriptions(self, registry: str) -> dict[str, bytes]:
        layers = [_link("layer.v1.tar", f"sha256:{tar.sha256}", tar.size) for tar in self._tars]
        config = _link("config.v1+json", self.image_id, len(self._config))
        manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, "config": config, "layers": layers}).encode()
        named = _link("manifest.v1+json", _digest(manifest), len(manifest))
        named["annotations"] = {"io.containerd.image.name": f"{registry}/{self.tag}"}
        classic = {"Config": _blob(self.image_id), "RepoTags": [self.tag], "Layers": list(map(_blob, self.diff_ids))}
        return {
            "oci-layout": json.dumps({"imageLayoutVersion": "1.0.0"}).encode(),
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [named]}).encode(),
            "manifest.json": json.dumps([classic]).encode(),
            _blob(_digest(manifest)): manifest,
            _blob(self.image_id): self._config,
        }


_LAYER_TAR = TypeAdapter(_LayerTar)


class ImageArchive(Archive):
    def __init__(self, image: Image, layers: Sequence[StoredLayer], tag: str | None = None) -> None:
        variables = [f"PATH={image.path}", "LANG=C.UTF-8"]
        super().__init__(
            tag or image.tag, {"Env": variables, "Cmd": ["/bin/bash"], "Labels": {IMAGE_LABEL: image.kind}}, layers
        )


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _blob(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _link(kind: str, digest: str, size: int) -> dict[str, object]:
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": size}


def _measure(layer: StoredLayer) -> _LayerTar:
    """The hash and size of a layer's tar, which is made again when needed and never stored."""
    record = layer.folder.with_name(f"{layer.folder.name}.tar-hash")
    if tar := read_sealed(record, _LAYER_TAR):
        return tar
    digest, size = hashlib.sha256(), 0
    for chunk in _layer_tar(layer):
        digest.update(chunk)
        size += len(chunk)
    tar = _LayerTar(sha256=digest.hexdigest(), size=size)
    require_no_damage()
    write_sealed(record, _LAYER_TAR, tar)
    return tar


def _layer_tar(layer: StoredLayer) -> Iterator[bytes]:
    top = layer.prefix.relative_to("/")
    for parent in reversed([top, *top.parents][:-1]):
        yield _header(str(parent), tarfile.DIRTYPE, 0o755)
    for path in walk(layer.folder):
        yield from _member(path, top / path.relative_to(layer.folder))
    yield _END_OF_ARCHIVE


def _member(path: Path, name: PurePosixPath) -> Iterator[bytes]:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        yield _header(str(name), tarfile.SYMTYPE, 0o777, link=str(path.readlink()))
    elif stat.S_ISDIR(status.st_mode):
        yield _header(str(name), tarfile.DIRTYPE, 0o1777 if str(name) == "tmp" else 0o755)
    else:
        yield _header(str(name), tarfile.REGTYPE, 0o755 if status.st_mode & 0o100 else 0o644, size=status.st_size)
        with path.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")
        yield _padding(status.st_size)


def _header(name: str, kind: bytes, mode: int, *, size: int = 0, link: str = "") -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.linkname, info.mtime = kind, mode, size, link, FILE_TIME
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _in_large_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if len(pending) >= CHUNK:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)
