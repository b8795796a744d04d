"""The simple repository API's pages, as HTML (PEP 503) and as JSON (PEPs 691 and 700)."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from html import escape
from typing import Any

from packaging.version import Version

from wheelyard.core.channels import file_path
from wheelyard.core.tags import is_sdist

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"
PLAIN_HTML = "text/html"
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"
# What a page shows of each stored wheel.
HTML_COLUMNS = ("filename", "sha256", "metadata_sha256", "requires_python", "yanked")
JSON_COLUMNS = (*HTML_COLUMNS, "size", "created_at", "version")

_API_VERSION = "1.1"
_ALIASES = {"application/vnd.pypi.simple.latest+json": JSON, "application/vnd.pypi.simple.latest+html": HTML}


@lru_cache(maxsize=32)
def negotiate(accept: str | None) -> str | None:
    """Return the media type that the Accept header prefers, or None if none is acceptable. The default is HTML."""
    qualities: dict[str, float] = {}
    for item in (accept or "*/*").lower().split(","):
        name, *parameters = (part.strip() for part in item.split(";"))
        try:
            quality = next((float(part[2:]) for part in parameters if part.startswith("q=")), 1.0)
        except ValueError:
            continue
        qualities[_ALIASES.get(name, name)] = quality

    def preference(media_type: str) -> tuple[float, bool]:
        patterns = (media_type, f"{media_type.partition('/')[0]}/*", "*/*")
        quality = next((qualities[pattern] for pattern in patterns if pattern in qualities), 0.0)
        return quality, media_type in qualities

    named = [media_type for media_type in (JSON, HTML) if media_type in qualities]
    best = max([*named, PLAIN_HTML, JSON, HTML], key=preference)
    return best if preference(best)[0] > 0 else None


def root_page(names: Sequence[str], media_type: str) -> str:
    if media_type == JSON:
        return json.dumps({"meta": {"api-version": _API_VERSION}, "projects": [{"name": name} for name in names]})
    return _html("Simple index", [f'<a href="{escape(name)}/">{escape(name)}</a>' for name in names])


def html_page(name: str, rows: Sequence[Sequence[Any]], root: str) -> str:
    """Render a distribution's list of files, from rows of `HTML_COLUMNS`.

    `root` is the relative path from the page to the top of the site. Relative links preserve a proxy's prefix and pip's
    credentials.
    """
    links = [
        _link(
            filename,
            f"{root}{file_path(sha256, filename)}#sha256={sha256}",
            requires_python,
            yanked,
            # An sdist's PKG-INFO need not list its requirements, and an installer would believe it.
            None if is_sdist(filename) else f"sha256={metadata_sha256}",
        )
        for filename, sha256, metadata_sha256, requires_python, yanked in rows
    ]
    return _html(f"Links for {name}", links)


def json_page(name: str, rows: Sequence[Sequence[Any]], root: str) -> str:
    """Like `html_page`, from rows of `JSON_COLUMNS`."""
    files = [
        {
            "filename": filename,
            "url": root + file_path(sha256, filename),
            "hashes": {"sha256": sha256},
            "requires-python": requires_python,
            "core-metadata": not is_sdist(filename) and {"sha256": metadata_sha256},
            "yanked": yanked or yanked is not None,
            "size": size,
            "upload-time": created_at.strftime(TIME_FORMAT),
        }
        for filename, sha256, metadata_sha256, requires_python, yanked, size, created_at, _ in rows
    ]
    return page_of_files(name, files, sorted({version for *_, version in rows}, key=Version), JSON)


def page_of_files(name: str, files: Sequence[Mapping[str, Any]], versions: Sequence[str], media_type: str) -> str:
    """`files` are in the form of the JSON page."""
    if media_type != JSON:
        return _html(f"Links for {name}", list(map(_link_to, files)))
    version = _API_VERSION if all("size" in file for file in files) else "1.0"  # 1.1 promises each file's size
    return json.dumps({"meta": {"api-version": version}, "name": name, "versions": versions, "files": files})


def _link_to(file: Mapping[str, Any]) -> str:
    yanked, metadata = file["yanked"], file["core-metadata"]
    return _link(
        file["filename"],
        escape(f"{file['url']}#{_hash_text(file['hashes'])}" if file["hashes"] else file["url"]),
        file.get("requires-python"),
        "" if yanked is True else yanked or None,
        (escape(_hash_text(metadata)) if metadata is not True else "true") if metadata else None,
    )


def _link(filename: str, url: str, requires_python: str | None, yanked: str | None, metadata: str | None) -> str:
    """`url` and `metadata` are HTML already. For our own files they are only hashes and a quoted name."""
    link = f'<a href="{url}"'
    if requires_python is not None:
        link += f' data-requires-python="{escape(requires_python)}"'
    if yanked is not None:
        link += f' data-yanked="{escape(yanked)}"'
    if metadata is not None:
        link += f' data-core-metadata="{metadata}" data-dist-info-metadata="{metadata}"'
    return f"{link}>{escape(filename)}</a>"


def _hash_text(hashes: Mapping[str, str]) -> str:
    name = "sha256" if "sha256" in hashes else next(iter(hashes))
    return f"{name}={hashes[name]}"


def _html(title: str, links: Sequence[str]) -> str:
    head = f'<meta name="pypi:repository-version" content="{_API_VERSION}"><title>{escape(title)}</title>'
    body = "".join(f"{link}<br>\n" for link in links)
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>\n{body}</body></html>\n'
