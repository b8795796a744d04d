"""Parses the sources, URLs and git refs that users type. The results are safe to pass to git."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.core.errors import InputError

SDIST_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
# The pattern of a git object's full hash: SHA-256 or SHA-1, as its repository chose.
OBJECT_ID = r"(?:[0-9a-f]{64}|[0-9a-f]{40})"
DEFAULT_PORTS = {"http": 80, "https": 443}

_SOURCE_FORMS = "Give a git URL (https, ssh or git), a folder, an sdist file, or pypi:NAME==VERSION."
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_USER = r"[A-Za-z0-9_][\w.+-]*"
_HOST = r"[A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\]"
# git takes `@[name]` anywhere in an ssh address for its host, so a path may hold no bracket.
_SSH_PATH = r"(?:(?!%5[BbDd])[^\s\[\]])*"
_SCP_LIKE = re.compile(rf"(?:{_USER}@)?(?P<host>{_HOST}):(?![:-]|//|$){_SSH_PATH}")
_WEB_URL = re.compile(rf"https?://(?:[^\s/@?#\\]+@)?(?P<host>{_HOST})(?::[0-9]{{1,5}})?(?:[/?#]\S*)?")
_SSH_URL = re.compile(rf"(?:ssh|git)://(?:{_USER}@)?(?P<host>{_HOST})(?::[0-9]{{1,5}})?/{_SSH_PATH}")
_INDEX_NAME = re.compile(r"pypi:\s*([A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?)", re.IGNORECASE)
_INDEX_RELEASE = re.compile(rf"{_INDEX_NAME.pattern}\s*==\s*(\S+)", re.IGNORECASE)
_USERINFO = re.compile(r"\b(https?://)[^\s/]+@")
_SECRET_PARAMETER = re.compile(
    r"([?&][\w-]{0,40}(?:token|key|secret|sig|signature|password)=)[^\s&#'\"]+", re.IGNORECASE
)
_BAD_REF = re.compile(r"^[-/.]|[ ~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^@$")


@dataclass(frozen=True)
class GitUrl:
    url: str


@dataclass(frozen=True)
class SdistUrl:
    url: str


@dataclass(frozen=True)
class LocalPath:
    path: Path


@dataclass(frozen=True)
class IndexRelease:
    name: str
    version: str


Address = GitUrl | SdistUrl | LocalPath | IndexRelease


def parse_source(text: str) -> Address:
    text = text.strip()
    if not text or text.startswith("-") or _CONTROL.search(text):
        raise _bad_source(text)
    if text.lower().startswith("pypi:"):
        return _parse_index_release(text)
    text = text.removeprefix("git+")
    if text.startswith("file:///"):
        return GitUrl(text)
    if _WEB_URL.fullmatch(text):
        path = text.partition("#")[0].partition("?")[0]
        return SdistUrl(text) if path.lower().endswith(SDIST_SUFFIXES) else GitUrl(text)
    if _SSH_URL.fullmatch(text) or _SCP_LIKE.fullmatch(text):
        return GitUrl(text)
    if re.match(r"[^/]*:", text):
        raise _bad_source(text)
    try:
        return LocalPath(Path(text).expanduser().absolute())
    except RuntimeError:  # `~name` of an unknown user
        raise _bad_source(text) from None


def followed_name(source: str) -> str | None:
    """Return the name in `pypi:NAME`. A project can have that source, and each of its builds is of one release."""
    match = _INDEX_NAME.fullmatch(source.strip())
    return canonicalize_name(match[1]) if match else None


def parse_project_source(source: str) -> Address:
    """Like `parse_source`, but `pypi:NAME` is allowed, and gives a release with an empty version."""
    return IndexRelease(name, "") if (name := followed_name(source)) else parse_source(source)


def _parse_index_release(text: str) -> IndexRelease:
    match = _INDEX_RELEASE.fullmatch(text)
    try:
        if match:
            return IndexRelease(canonicalize_name(match[1]), str(Version(match[2])))
    except InvalidVersion:
        pass
    raise InputError(
        "bad-source",
        f"{text[:200]!r} does not name one release.",
        "Write pypi:NAME==VERSION, as in pypi:markupsafe==3.0.4.",
    )


def _bad_source(text: str) -> InputError:
    shown = re.sub(r"://.*@", "://", hide_credentials(text))
    return InputError("bad-source", f"{shown[:200]!r} is not a valid source.", _SOURCE_FORMS)


def parse_ref(text: str) -> str:
    """Return `text` if `git check-ref-format` would accept it and it does not start with a hyphen."""
    ref = text.strip()
    if not ref or len(ref) > 255 or _CONTROL.search(ref) or _BAD_REF.search(ref):
        raise InputError(
            "bad-ref",
            f"{text[:80]!r} is not a valid branch, tag or commit name.",
            "Give the name as `git branch` or `git tag` prints it, or a commit's hash.",
        )
    return ref


def parse_commit(text: str) -> str:
    commit = text.strip().lower()
    if not re.fullmatch(OBJECT_ID, commit):
        raise InputError(
            "bad-commit",
            f"{text[:80]!r} is not a commit's full hash.",
            "Give all 40 or 64 hex digits, as `git rev-parse HEAD` prints them.",
        )
    return commit


def split_ref(ref: str) -> tuple[str, str]:
    """Split `refs/heads/main` into `refs/heads/` and `main`, and a tag likewise. Other refs get an empty prefix."""
    found = re.fullmatch(r"(refs/(?:heads|tags)/)(.+)", ref)
    return (found[1], found[2]) if found else ("", ref)


def host_of(url: str) -> str | None:
    """Return a URL's host, or None for a local path or an invalid URL."""
    match = _WEB_URL.fullmatch(url) or _SSH_URL.fullmatch(url) or _SCP_LIKE.fullmatch(url)
    return match["host"].lower() if match else None


def authority_of(url: str) -> str:
    """Return a web URL's `host:port`, with the port even if it is the scheme's default."""
    parts = urlsplit(url)
    host = (parts.hostname or "").removesuffix(".")
    return f"{f'[{host}]' if ':' in host else host}:{parts.port or DEFAULT_PORTS[parts.scheme]}"


def local_path_of(url: str) -> Path | None:
    if url.startswith("file:///"):
        return Path(unquote(urlsplit(url).path))
    return Path(url) if url.startswith("/") else None


def hide_credentials(text: str) -> str:
    """Drop the user name, the password and any secret in the query of every web URL in `text`."""
    return _SECRET_PARAMETER.sub(r"\1***", _USERINFO.sub(r"\1", text))


@dataclass(frozen=True)
class AllowedAddresses:
    """The hosts and paths that URLs found in a repository's files may point to."""

    hosts: frozenset[str]
    local_paths: bool
    # URLs from an admin's recipe, which need no check.
    granted: frozenset[str] = frozenset()

    def allows(self, url: str) -> bool:
        try:
            self.check(url)
        except InputError:
            return False
        return True

    def check(self, url: str) -> None:
        shown = hide_credentials(url)[:200]
        if local_path_of(url) is not None:
            if self.local_paths:
                return
            raise InputError(
                "address-not-allowed",
                f"The project points at the local path {shown!r}, but its source is not local.",
                "Use a URL on the source's own host.",
            )
        host = host_of(url)
        # With `..`, a URL that is rewritten to a mirror could climb out of it.
        if host is None or ".." in re.split(r"[/:]", unquote(url)):
            raise InputError(
                "address-not-allowed",
                f"The project points at {shown!r}, which is not a supported URL.",
                "Use an https, ssh or git URL with no `..` in it.",
            )
        spellings = {host}
        with suppress(KeyError, ValueError):  # it is not a web URL, or its port is out of range
            spellings.add(authority_of(url))
        if not spellings & self.hosts:
            raise InputError(
                "address-not-allowed",
                f"The project points at {shown}, but {host} is not an allowed host.",
                f"If you trust it, add {host} to WHEELYARD_ALLOWED_HOSTS, "
                "or give --allow-host to `wheelyard rebuild` or `wheelyard wheelhouse`.",
            )
