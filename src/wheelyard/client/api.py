"""Calls a Wheelyard server, retrying through server restarts and network errors."""

import hashlib
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote

import httpx
import tenacity

from wheelyard import __version__
from wheelyard.core.addresses import hide_credentials, host_of
from wheelyard.core.errors import InputError, ServiceError, WheelyardError
from wheelyard.core.files import atomic_file
from wheelyard.core.limits import LARGEST_MATRIX
from wheelyard.core.records import Build, BuildList, Wheel
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.core.wheelhouses import PackageWheel

T = TypeVar("T")

_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5
# An idle event stream sends a comment every 15 seconds.
_TIMEOUT = httpx.Timeout(45, connect=10)


class _InterruptedError(Exception):
    """The response ended early, or had a status that is worth retrying."""

    def __init__(self, reason: str, wait: float = 0, refusal: WheelyardError | None = None) -> None:
        super().__init__(reason)
        # From Retry-After.
        self.wait = wait
        # What to raise if we give up, in place of saying that the server does not answer.
        self.refusal = refusal


@dataclass(frozen=True)
class Event:
    name: str
    id: int
    lines: list[str]


class Client:
    def __init__(
        self,
        url: str,
        token: str | None,
        *,
        patience_seconds: float,
        warn: Callable[[str], None],
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        if not url.startswith(("http://", "https://")) or host_of(url) is None:
            raise InputError(
                "bad-url",
                f"{hide_credentials(url)!r} is not a server's address.",
                "Write WHEELYARD_URL as in https://wheels.example.org or http://127.0.0.1:8000.",
            )
        if hide_credentials(url) != url:
            raise InputError(
                "bad-url", "The server's address contains credentials.", "Give the token in WHEELYARD_TOKEN."
            )
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("bad-token", "The token contains non-ASCII or control characters.", "Copy it again.")
        self.url = url.rstrip("/")
        self._patience = patience_seconds
        self._warn = warn
        self._last_data_at = time.monotonic()
        agent = f"wheelyard/{__version__} httpx/{httpx.__version__}"
        headers = {"User-Agent": agent} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._http = httpx.Client(base_url=self.url, headers=headers, timeout=_TIMEOUT, transport=transport)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Call an API route and return its JSON. Retries share an Idempotency-Key, so a POST takes effect only once."""
        headers = {"Idempotency-Key": uuid.uuid4().hex}

        def attempt() -> Any:
            response = self._checked(self._http.request(method, f"/api/v1{path}", json=body, headers=headers))
            try:
                return response.json()
            except ValueError:
                raise self._not_wheelyard(response) from None

        return self._retry_connection(attempt)

    def builds_of(self, matrix: int) -> list[Build]:
        """Return the builds of one request, the oldest first."""
        # Not /matrices, which earlier servers lack.
        page = self.call("GET", f"/builds?matrix={matrix}&limit={LARGEST_MATRIX}")
        return BuildList.model_validate(page).builds[::-1]

    def follow(self, build_id: int, on_line: Callable[[str], None], on_change: Callable[[Build], None]) -> Build:
        """Stream a build until it ends, and return it.

        Each log line is passed on exactly once, across reconnections.
        """
        position = 0

        def attempt() -> Build:
            nonlocal position
            path, headers = f"/api/v1/builds/{build_id}/events", {"Last-Event-ID": str(position)}
            with self._http.stream("GET", path, headers=headers) as response:
                for event in read_events(self._record_data_times(self._checked(response).iter_bytes())):
                    position = event.id
                    if event.name == "log":
                        for line in event.lines:
                            on_line(line)
                    elif event.name == "end":
                        return Build.model_validate_json(event.lines[0])
                    elif event.name == "build":
                        on_change(Build.model_validate_json(event.lines[0]))
            raise _InterruptedError("the stream ended early")

        return self._retry_connection(attempt)

    def download(self, wheel: Wheel | PackageWheel, folder: Path, root: str = "", *, has_lock: bool = True) -> Path:
        """Download a wheel and its lock into `folder`. A file with the wrong hash is discarded.

        `root` is the path of the wheelhouse that offers it, if one does.
        """
        is_distribution = wheel.filename.endswith((".whl", ".tar.gz", ".zip"))
        if Path(wheel.filename).name != wheel.filename or "\\" in wheel.filename or not is_distribution:
            raise ServiceError(
                "bad-answer", f"The server sent a bad wheel name: {wheel.filename!r}.", "Check WHEELYARD_URL."
            )
        # Not wheel.url, which could name another host: the token must go only to the configured server.
        path = f"{root}/files/{quote(wheel.sha256, safe='')}/{quote(wheel.filename)}"

        def attempt(suffix: str, sha256: str | None) -> None:
            digest = hashlib.sha256()
            with (
                self._http.stream("GET", path + suffix) as response,
                atomic_file(folder / (wheel.filename + suffix)) as file,
            ):
                for chunk in self._checked(response).iter_bytes():
                    digest.update(chunk)
                    file.write(chunk)
                # A companion file's hash is in its ETag, to which a proxy may have added.
                tagged = re.search(r"[0-9a-f]{64}", response.headers.get("etag", ""))
                if (sha256 := sha256 or (tagged and tagged[0])) not in (None, digest.hexdigest()):
                    raise ServiceError(
                        "hash-mismatch",
                        f"{wheel.filename}{suffix} arrived with the SHA-256 {digest.hexdigest()}, not {sha256}.",
                        "It was not kept. Check the server's store, and any proxy on the way.",
                    )

        self._retry_connection(lambda: attempt("", wheel.sha256))
        if has_lock:
            self._retry_connection(lambda: attempt(".lock.json", None))
        return folder / wheel.filename

    def _record_data_times(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._last_data_at = time.monotonic()
            yield chunk

    def _retry_connection(self, attempt: Callable[[], T]) -> T:
        """Retry connection errors until no data has arrived for `patience_seconds`.

        Data that arrives ends an outage. The next outage gets its own warning, and starts with the shortest pause.
        """
        self._last_data_at = time.monotonic()
        pause, warned_at = _FIRST_PAUSE_SECONDS, None

        def should_stop(state: tenacity.RetryCallState) -> bool:
            timed_out = time.monotonic() - self._last_data_at + _asked_wait(state) > self._patience
            return timed_out or "CERTIFICATE_VERIFY_FAILED" in _failure_reason(state)

        def next_pause(state: tenacity.RetryCallState) -> float:
            nonlocal pause
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS) if warned_at == self._last_data_at else _FIRST_PAUSE_SECONDS
            return max(pause, _asked_wait(state))

        def warn_once_per_outage(state: tenacity.RetryCallState) -> None:
            nonlocal warned_at
            if _asked_wait(state):
                self._warn(f"The server is busy ({_failure_reason(state)}); trying again in {state.upcoming_sleep:g} s")
                warned_at = self._last_data_at
            elif warned_at != self._last_data_at:
                self._warn(f"Lost contact with the server ({_failure_reason(state)}); trying again")
                warned_at = self._last_data_at

        def give_up(state: tenacity.RetryCallState) -> NoReturn:
            if isinstance(error := _failure(state), _InterruptedError) and error.refusal:
                raise error.refusal
            raise ServiceError(
                "server-unreachable",
                f"{hide_credentials(self.url)} does not answer: {_failure_reason(state)}",
                "Check WHEELYARD_URL, and that the service is running. For a private CA, set SSL_CERT_FILE.",
            ) from _failure(state)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((httpx.TransportError, _InterruptedError)),
            stop=should_stop,
            wait=next_pause,
            before_sleep=warn_once_per_outage,
            retry_error_callback=give_up,
        )
        return retrying(attempt)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        response.read()
        status, refusal = response.status_code, _refusal_in(response)
        if status in _TRANSIENT_STATUSES and not (refusal and refusal.code == "store-damaged"):
            wait = seconds_to_wait(response.headers)
            if status == httpx.codes.TOO_MANY_REQUESTS:
                hint = f"Try again in {wait:.0f} s." if wait else "Try again later."
                refusal = refusal or ServiceError("server-busy", f"{self.url} answers HTTP {status}.", hint)
                raise _InterruptedError(f"HTTP {status}", wait, refusal)
            raise _InterruptedError(f"HTTP {status}", wait)
        raise refusal or self._not_wheelyard(response)

    def _not_wheelyard(self, response: httpx.Response) -> ServiceError:
        moved = f", redirecting to {response.headers['location']}" if "location" in response.headers else ""
        return ServiceError(
            "bad-answer",
            f"{hide_credentials(self.url)} did not answer like Wheelyard (HTTP {response.status_code}{moved}).",
            "Check WHEELYARD_URL, with its path prefix if it has one.",
        )


def _refusal_in(response: httpx.Response) -> WheelyardError | None:
    try:
        problem = response.json()
        kind = InputError if response.is_client_error else ServiceError
        hint = "Set WHEELYARD_TOKEN." if problem["code"] == "no-token" else problem["hint"]
        return kind(problem["code"], problem["detail"], hint)
    except (ValueError, KeyError, TypeError):
        return None


def _asked_wait(state: tenacity.RetryCallState) -> float:
    return error.wait if isinstance(error := _failure(state), _InterruptedError) else 0


def _failure(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _failure_reason(state: tenacity.RetryCallState) -> str:
    error = _failure(state)
    return str(error) or type(error).__name__


def path_segment(name: str) -> str:
    """Quote a name for use in a URL path. Refuse an empty or all-dots name, which would change the path."""
    if not name.strip("."):
        raise InputError("bad-name", f"{name!r} is not a name.", "Give the name as the server lists it.")
    return quote(name, safe="")


def read_events(chunks: Iterable[bytes]) -> Iterator[Event]:
    """Parse server-sent events, dropping an incomplete last one.

    Only a line feed ends a line, because logs can contain other line separators.
    """
    pending = b""
    for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = [line.partition(": ") for line in block.decode().split("\n")]
            single = {name: value for name, _, value in fields if name != "data"}
            if "event" in single:
                yield Event(single["event"], int(single["id"]), [value for name, _, value in fields if name == "data"])
