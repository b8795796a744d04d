"""Reads an upstream index's page into the files that this index offers in its place."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from wheelyard.core.blobs import is_sha256
from wheelyard.service.api.index import pages

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

NO_HASH = "-"
_FILENAME = re.compile(r"[A-Za-z0-9][\w.+!-]*", re.ASCII)


@dataclass(frozen=True)
class UpstreamPage:
    name: str
    # The URL of the index that has it, with its credential.
    index: str = field(repr=False)
    # Of the page as it was sent, so that an unchanged one is not parsed again.
    digest: str
    # By SHA-256, or NO_HASH, and file name.
    files: "dict[tuple[str, str], DistributionPackage]" = field(repr=False)

    def render(self, root: str, media_type: str) -> str:
        """Every link leads to this server, so a client needs neither the upstream's address nor its credential."""
        files = [
            _entry(f"{root}/files/upstream/{self.name}/{sha256}/{quote(filename)}", file)
            for (sha256, filename), file in self.files.items()
        ]
        versions = list(dict.fromkeys(file.version or "" for file in self.files.values()))
        return pages.page_of_files(self.name, files, versions, media_type)


def read_files(name: str, content: bytes, content_type: str, url: str) -> "dict[tuple[str, str], DistributionPackage]":
    """Raise ValueError if it is no index page. Files of other names are left out: a project here may own those."""
    import pypi_simple  # slow to load

    try:
        if "json" in content_type:
            page = pypi_simple.ProjectPage.from_json_data(json.loads(content), url)
        else:
            page = pypi_simple.ProjectPage.from_html(name, content, url)
    except (RecursionError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise ValueError(str(error)) from error
    files: dict[tuple[str, str], DistributionPackage] = {}
    for file in page.packages:
        if (
            file.package_type in ("wheel", "sdist")
            and canonicalize_name(file.project or "") == name
            and _FILENAME.fullmatch(file.filename)
            and file.url.startswith(("http://", "https://"))
        ):
            sha256 = file.digests.get("sha256", "").lower()
            files.setdefault((sha256 if is_sha256(sha256) else NO_HASH, file.filename), file)
    return files


def _entry(url: str, file: "DistributionPackage") -> dict[str, Any]:
    entry = {
        "filename": file.filename,
        "url": url,
        "hashes": file.digests,
        "requires-python": file.requires_python,
        "core-metadata": bool(file.has_metadata) and (file.metadata_digests or True),
        "yanked": file.is_yanked and (file.yanked_reason or True),
        "size": file.size,
        "upload-time": file.upload_time and file.upload_time.astimezone(UTC).strftime(pages.TIME_FORMAT),
    }
    return {key: value for key, value in entry.items() if value is not None}
