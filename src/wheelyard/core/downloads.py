"""HTTP downloads, with retries, hash checks and a cache."""

import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import httpx
import tenacity

from wheelyard import __version__
from wheelyard.core.addresses import AllowedAddresses, hide_credentials
from wheelyard.core.blobs import BlobStore
from wheelyard.core.errors import BuildFailedError, InputError, ServiceError, TooLargeError
from wheelyard.core.files import digest_of, write_atomically
from wheelyard.core.limits import LARGEST_DOWNLOAD, LARGEST_PAGE, LONGEST_RETRY_AFTER, MOST_REDIRECTS
from wheelyard.core.progress import Progress
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.core.usage import use

T = TypeVar("T")

_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=30)
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}


class PassingError(Exception):
    """A transient error, which a retry may fix. `wait` is how many seconds the server asked us to wait."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        self.wait, self.is_worth_waiting = wait, wait <= LONGEST_RETRY_AFTER
        too_long = f"; the server asks for a wait of {wait:.0f} s, over the limit of {LONGEST_RETRY_AFTER} s"
        super().__init__(reason if self.is_worth_waiting else reason + too_long)


class NoSuchUrlError(InputError):
    """The server answered that it has no such file."""


def hash_mismatch(url: str, found: str, expected: str) -> BuildFailedError:
    return BuildFailedError(
        "hash-mismatch",
        f"{hide_credentials(url)} has the SHA-256 {found}, but {expected} was expected.",
        "The file was changed or a mirror is damaged. Find out which before you accept the new hash.",
    )


def with_credentials_of(index_url: str, url: str) -> str:
    """Add an index's credentials to `url`, but only if it is on the index's host."""
    if "@" not in index_url:
        return url
    try:
        index, file = httpx.URL(index_url), httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError):
        return url  # refused if it is ever downloaded
    same_host = (index.scheme, index.netloc) == (file.scheme, file.netloc)
    return str(file.copy_with(userinfo=index.userinfo)) if same_host else url


def retry(action: Callable[[], T], subject: str, tries: int, progress: Progress) -> T:
    """Run `action` until it raises no PassingError, waiting twice as long each time, or as long as the server asks."""

    def pause(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return max(_BACKOFF(state), error.wait if isinstance(error, PassingError) else 0)

    def announce(state: tenacity.RetryCallState) -> None:
        reason = state.outcome.exception() if state.outcome else ""
        progress.say(f"{subject} failed ({reason}); trying again in {state.upcoming_sleep:g} s")

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, PassingError) and error.is_worth_waiting),
        stop=tenacity.stop_after_attempt(tries),
        wait=pause,
        sleep=progress.sleep,
        before_sleep=announce,
        reraise=True,
    )(action)


def trusted_certificates(ca_bundle: Path | None) -> ssl.SSLContext:
    trust = httpx.create_ssl_context()
    trust.load_default_certs()
    if ca_bundle:
        try:
            trust.load_verify_locations(ca_bundle)
        except (OSError, ssl.SSLError) as error:
            raise ServiceError(
                "bad-setting",
                f"The certificates in {ca_bundle} cannot be read: {error}",
                "Point WHEELYARD_CA_BUNDLE at a PEM file.",
            ) from error
    return trust


class Downloader:
    """Downloads into a cache. Honours the proxy variables, and trusts `ca_bundle` besides the usual CAs."""

    def __init__(self, folder: Path, *, tries: int, ca_bundle: Path | None = None) -> None:
        self.store = BlobStore(folder)
        self._tries = tries
        self._ca_bundle = ca_bundle

    @cached_property
    def trust(self) -> ssl.SSLContext:
        return trusted_certificates(self._ca_bundle)

    @cached_property
    def client(self) -> httpx.Client:
        timeout = httpx.Timeout(60, connect=15)
        return httpx.Client(verify=self.trust, timeout=timeout, headers={"User-Agent": f"wheelyard/{__version__}"})

    def read(
        self,
        url: str,
        progress: Progress,
        *,
        headers: Mapping[str, str] | None = None,
        allowed: AllowedAddresses | None = None,
    ) -> httpx.Response:
        """Download a small document into memory, without caching it."""

        def attempt() -> httpx.Response:
            with self.open(url, headers, allowed) as response:
                content = b"".join(_within(LARGEST_PAGE, response, response.iter_bytes(), progress))
            kept = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
            return httpx.Response(response.status_code, headers=kept, content=content, request=response.request)

        return self._retry(attempt, url, progress)

    def fetch(
        self,
        url: str,
        sha256: str | None,
        progress: Progress,
        *,
        allowed: AllowedAddresses | None = None,
        doubtful: bool = False,
    ) -> str:
        """Download a file into the cache, unless it is there already, and return its SHA-256."""
        if allowed:
            allowed.check(url)
        # Hashes are public, so an untrusted URL gets a cached file only if that same URL has served it before.
        if sha256 and (self.has_served(url, sha256) if allowed or doubtful else sha256 in self.store):
            return sha256

        def attempt() -> str:
            # A server may label a .tar.gz as gzip-encoded; the hash is of the bytes as sent.
            with self.open(url, {"Accept-Encoding": "identity"}, allowed) as response:
                return self.store.add(_within(LARGEST_DOWNLOAD, response, response.iter_raw(), progress)).sha256

        received = self._retry(attempt, url, progress)
        if sha256 and received != sha256:
            raise hash_mismatch(url, received, sha256)
        self.record_served(url, received)
        return received

    def has_served(self, url: str, sha256: str) -> bool:
        """Return whether the file is in the cache, and `url` has served it."""
        return sha256 in self.store and use(self._receipt(url, sha256))

    def record_served(self, url: str, sha256: str) -> None:
        write_atomically(self._receipt(url, sha256), "")

    def _receipt(self, url: str, sha256: str) -> Path:
        return self.store.root / "receipts" / digest_of([url, sha256])

    def _retry(self, attempt: Callable[[], T], url: str, progress: Progress) -> T:
        shown, tries = hide_credentials(url), self._tries
        try:
            return retry(attempt, f"Downloading {shown}", tries, progress)
        except PassingError as error:
            effort = f" in {tries} tries" if error.is_worth_waiting else ""
            raise ServiceError(
                "download-failed",
                f"{shown} could not be downloaded{effort}: {error}",
                "Check the network, the proxy variables and the mirror settings, then retry.",
            ) from error

    @contextmanager
    def open(
        self, url: str, headers: Mapping[str, str] | None, allowed: AllowedAddresses | None, body: bytes | None = None
    ) -> Iterator[httpx.Response]:
        """Yield the response to one GET, or to a POST of `body`. Raise PassingError if a retry may help."""
        try:
            request = self.client.build_request("GET" if body is None else "POST", url, headers=headers, content=body)
            for _ in range(MOST_REDIRECTS + 1):
                if allowed:
                    allowed.check(str(request.url))
                with closing(self.client.send(request, stream=True)) as response:
                    if response.next_request is None:
                        _check_status(response)
                        yield response
                        return
                    # httpx drops the credential when the next request leaves its host.
                    request = response.next_request
                    if body is not None:  # httpx turns a redirected POST into a GET
                        request = httpx.Request(
                            "POST", request.url, headers=request.headers, content=body, extensions=request.extensions
                        )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise InputError(
                "bad-url", f"{hide_credentials(url)!r} cannot be downloaded: {error}", "Use an http or https URL."
            ) from error
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ServiceError(
                    "untrusted-certificate",
                    f"The certificate of {hide_credentials(url)} is not trusted: {error}",
                    "If your network has a CA of its own, point WHEELYARD_CA_BUNDLE at its PEM file.",
                ) from error
            raise PassingError(str(error) or type(error).__name__) from error
        raise PassingError(f"too many redirects, over {MOST_REDIRECTS}")


def _check_status(response: httpx.Response) -> None:
    answer = f"HTTP {response.status_code} {response.reason_phrase}"
    if response.status_code in _TRANSIENT_STATUSES:
        raise PassingError(answer, seconds_to_wait(response.headers))
    if not response.is_success:
        kind = NoSuchUrlError if response.status_code in (404, 410) else ServiceError
        raise kind(
            "download-refused",
            f"{hide_credentials(str(response.url))} answered {answer}.",
            "Check the address and its credentials, and that your mirror has the file.",
        )


def _within(limit: int, response: httpx.Response, chunks: Iterator[bytes], progress: Progress) -> Iterator[bytes]:
    """Yield the chunks until the build is stopped, or they are known to pass the limit."""
    size, announced = 0, int(response.headers.get("content-length", 0))
    for chunk in chunks:
        progress.check()
        if max(size := size + len(chunk), announced) > limit:
            shown = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
            message = f"{hide_credentials(str(response.url))} is larger than {shown}."
            raise TooLargeError("download-too-large", message, "Check the address and the mirror settings.")
        yield chunk
