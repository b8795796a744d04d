"""Reaches one git remote, with retries, and follows its redirects to allowed hosts only."""

import base64
import re
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from wheelyard.core.addresses import AllowedAddresses, hide_credentials, local_path_of
from wheelyard.core.downloads import Downloader, PassingError, retry, with_credentials_of
from wheelyard.core.errors import InputError, ServiceError
from wheelyard.core.git import GitError
from wheelyard.core.limits import MOST_REDIRECTS
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport, unreachable
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.workers.sources.lfs.endpoints import web_url_of

_LS_REMOTE_SECONDS = 30
_DISCOVERY_PATH = "/info/refs"
_PERMANENT_FAILURE = re.compile(
    r"not found|does not appear to be a git repository|not a git repository|Authentication failed|could not read "
    r"(Username|Password)|Permission denied|error: 40[0134]|not exported|certificate|Host key verification"
    r"|not our ref|unadvertised object|couldn't find remote ref|not valid: is this a git|Cannot obtain needed",
    re.IGNORECASE,
)
_REDIRECT = re.compile(r"error: 30[12378]")
_SERVER_FAULT = re.compile(r"error: (429|5[0-9][0-9])")
_BUSY = re.compile(r"error: (429|503)")
_MISSING_OBJECTS = re.compile(r"lazy fetch|promisor")


class PartialCloneError(InputError):
    pass


class Remote:
    """`allowed` limits the redirects. It is None for a URL that the admin chose."""

    def __init__(
        self,
        url: str,
        transport: Transport,
        downloader: Downloader,
        allowed: AllowedAddresses | None,
        progress: Progress,
    ) -> None:
        self._shown = hide_credentials(url)
        self._url = transport.rewritten(url)
        self._allowed = allowed if self._url == url else None  # a mirror is the admin's choice
        self._transport = transport
        self._downloader = downloader
        self._progress = progress
        self._redirects = 0

    def list_refs(self, *patterns: str) -> str:
        return self._run(Path("/dev/null"), ["ls-remote", "--symref"], list(patterns), _LS_REMOTE_SECONDS)

    def fetch(self, repository: Path, options: list[str], refspecs: list[str]) -> None:
        self._run(repository, ["fetch", *options], refspecs, None)

    def _run(self, repository: Path, command: list[str], refs: list[str], timeout: float | None) -> str:
        def attempt() -> str:
            try:
                return self._transport.run(
                    repository,
                    command,
                    self._url,
                    refs,
                    progress=self._progress,
                    follow_redirects=self._allowed is None,
                    timeout=timeout,
                )
            except GitError as error:
                if _REDIRECT.search(error.reason):
                    self._follow_redirect()
                    return attempt()
                if command[0] == "ls-remote" and self._change_from_ssh_to_token(error):
                    return attempt()
                if local_path_of(self._url) and _MISSING_OBJECTS.search(error.reason):
                    raise PartialCloneError(
                        "partial-clone",
                        f"{self._shown} is a partial clone, which lacks some of its history's files.",
                        "Clone it without --filter, or give its URL as the source.",
                    ) from error
                if _PERMANENT_FAILURE.search(error.reason):
                    raise unreachable(self._shown, error.reason) from error
                if "No space left" in error.reason:
                    raise
                raise PassingError(error.reason, self._wait_after(error)) from error

        try:
            return retry(attempt, f"Fetching {self._shown}", self._transport.settings.download_tries, self._progress)
        except PassingError as error:
            if _SERVER_FAULT.search(str(error)):
                raise ServiceError(
                    "git-host-down", f"The host of {self._shown} returned a server error: {error}", "Retry later."
                ) from error
            raise unreachable(self._shown, str(error)) from error

    def _wait_after(self, error: GitError) -> float:
        """git does not pass a busy server's Retry-After on, so ask the server for it."""
        with suppress(PassingError):
            return seconds_to_wait(self._discover({}).headers) if _BUSY.search(error.reason) else 0
        return 0

    def _change_from_ssh_to_token(self, error: GitError) -> bool:
        """Submodules are often named by their ssh URL. On the source's host, the project's token can read them too."""
        web_url, origin = web_url_of(self._url), self._transport.token_origin(self._url)
        if self._allowed is None or origin is None or web_url == self._url:
            return False
        self._url = origin + urlsplit(web_url).path
        self._progress.say(f"{self._shown} cannot be read ({error.reason}); trying {hide_credentials(self._url)}")
        return True

    def _follow_redirect(self) -> None:
        """Follow one redirect, after checking its host, which git cannot do. git then signs in at the new URL."""
        target = self._redirect_target()
        if self._allowed:
            self._allowed.check(target)
        repository = target.partition("?")[0]
        self._redirects += 1
        if not repository.endswith(_DISCOVERY_PATH) or self._redirects > MOST_REDIRECTS:
            raise unreachable(
                self._shown, f"it redirects to {hide_credentials(repository)[:200]}, and no repository is there"
            )
        self._url = with_credentials_of(self._url, repository.removesuffix(_DISCOVERY_PATH))

    def _redirect_target(self) -> str:
        """Like git, send a login only after the server has refused a request without one."""
        response = self._discover({})
        if response.status_code == httpx.codes.UNAUTHORIZED and (
            login := self._transport.login_for(self._url, self._progress)
        ):
            response = self._discover({"Authorization": "Basic " + base64.b64encode(login).decode()})
        if response.next_request is None:
            raise PassingError(f"it redirected git, and then answered HTTP {response.status_code}")
        return str(response.next_request.url)

    def _discover(self, headers: dict[str, str]) -> httpx.Response:
        client, url = self._downloader.client, f"{self._url.rstrip('/')}{_DISCOVERY_PATH}?service=git-upload-pack"
        try:
            with closing(client.send(client.build_request("GET", url, headers=headers), stream=True)) as response:
                return response
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise PassingError(str(error) or type(error).__name__) from error
