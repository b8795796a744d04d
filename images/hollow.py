"""An image with only empty folders in place of its layers, for containers that mount those from the cache."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from wheelyard.images.archive import ImageArchive
from wheelyard.images.layers import Image, Layer, LayerRole
from wheelyard.images.store import StoredLayer


def hollow_tag(image: Image) -> str:
    return f"{image.tag}-hollow"


def mounted_layers(image: Image) -> list[Layer]:
    """The system layer stays in the image, because the engine adds files to its /sbin."""
    return [layer for layer in image.layers if layer.role is not LayerRole.SYSTEM]


@contextmanager
def hollow_archive(image: Image, layers: Sequence[StoredLayer]) -> Iterator[ImageArchive]:
    """`layers` are those of the whole image, which end with its skeleton."""
    mounted = {layer.prefix for layer in mounted_layers(image)}
    *kept, skeleton = (layer for layer in layers if layer.prefix not in mounted)
    with tempfile.TemporaryDirectory() as scratch:
        for prefix in mounted:
            Path(scratch, "root", prefix.relative_to("/")).mkdir(parents=True)
        mount_points = StoredLayer(Path(scratch, "root"), PurePosixPath("/"))
        yield ImageArchive(image, [*kept, mount_points, skeleton], hollow_tag(image))
