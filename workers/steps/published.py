"""Finds the wheel that the package index has for a release, and reads it. Each wheel is downloaded once."""

import hashlib
import time
from pathlib import Path

import httpx
from packaging.version import Version
from pydantic import TypeAdapter

from wheelyard.core.addresses import IndexRelease, hide_credentials, parse_source
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import ServiceError
from wheelyard.core.files import digest_of
from wheelyard.core.limits import LARGEST_PUBLISHED_WHEEL
from wheelyard.core.progress import Progress
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.tags import interpreter_tags
from wheelyard.core.targets import Target
from wheelyard.core.usage import use
from wheelyard.workers.inspection.contents import WheelContents, read_contents
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.sources.index import IndexFile, PackageIndex

# To compare its files, a wheel for any glibc will do.
_ANY_GLIBC = "2.99"
_CONTENTS = TypeAdapter(WheelContents)


class NotComparedError(Exception):
    """The index has a wheel, but it could not be downloaded or read."""


def release_of(lock: Lock) -> IndexRelease | None:
    """Return the source if it came from the index. Asking the index about any other would tell it a private name."""
    source = parse_source(lock.source.url) if lock.source.url.startswith("pypi:") else None
    return source if isinstance(source, IndexRelease) else None


def find_published(index: PackageIndex, release: IndexRelease, target: Target) -> IndexFile | None:
    platforms = PLATFORMS[target.platform].wheel_platforms(_ANY_GLIBC)
    tags = interpreter_tags(target.python_version, platforms, free_threaded=target.free_threaded)
    files = [file for file in index.files(release.name) if file.version == Version(release.version)]
    files.sort(key=lambda file: (not file.yanked, file.build), reverse=True)
    return next((file for tag in tags for file in files if tag in file.tags), None)


def read_published(
    file: IndexFile, downloader: Downloader, scratch: Path, progress: Progress, seconds: float
) -> WheelContents:
    """Only the summary is cached, beside the downloads. The wheel itself goes into the folder `scratch`.

    The download may take `seconds`, and the server may be silent for a third of that.
    """
    record = downloader.store.root / "published" / digest_of([hide_credentials(file.url), file.sha256])
    if use(record) and (contents := read_sealed(record, _CONTENTS)):
        return contents
    progress.say(f"Downloading {file.filename}, to compare with it")
    path = scratch / "published.whl"
    try:
        _download(file, downloader.client, path, progress, seconds)
        contents = read_contents(path, file.filename, scratch)
        write_sealed(record, _CONTENTS, contents)
    except httpx.HTTPStatusError as error:
        raise NotComparedError(f"the index answered HTTP {error.response.status_code}") from error
    except (httpx.HTTPError, httpx.InvalidURL, ServiceError, OSError, ValueError) as error:
        progress.check()
        raise NotComparedError(str(error) or type(error).__name__) from error
    finally:
        path.unlink(missing_ok=True)
    return contents


def _download(file: IndexFile, client: httpx.Client, path: Path, progress: Progress, seconds: float) -> None:
    """Unlike the downloads that a build needs, this has one try, a deadline and a size limit."""
    deadline, digest = time.monotonic() + seconds, hashlib.sha256()
    request = client.stream(
        "GET", file.url, headers={"Accept-Encoding": "identity"}, timeout=seconds / 3, follow_redirects=True
    )
    with request as response, path.open("wb") as output:
        for chunk in response.raise_for_status().iter_raw():
            progress.check()
            digest.update(chunk)
            output.write(chunk)
            if time.monotonic() > deadline:
                raise NotComparedError(f"its download took over {seconds:g} s")
            if output.tell() > LARGEST_PUBLISHED_WHEEL:
                raise NotComparedError(f"it is over {LARGEST_PUBLISHED_WHEEL >> 30} GiB")
    if file.sha256 not in (None, digest.hexdigest()):
        raise NotComparedError("it does not have the SHA-256 that the index lists")
