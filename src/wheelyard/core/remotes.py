"""Runs git against a remote, applying mirrors, the custom CA and the project's credential."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, model_validator

from wheelyard.core.addresses import GitUrl, LocalPath, hide_credentials, host_of, local_path_of, parse_project_source
from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of
from wheelyard.core.git import GitError, git, is_repository
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings

_LISTING_SECONDS = 15
_ONE_LINE = r"^[^\x00-\x1f\x7f]+$"
# upload-pack is safe in another user's repository, and a server seldom owns the folders that it builds.
_ANY_OWNER = "--upload-pack=git -c safe.directory='*' upload-pack"
# The token is passed in the environment, because other users can read a command line.
_CREDENTIAL_HELPER = (
    '!answer() { printf "username=%s\\npassword=%s\\n" "$WHEELYARD_GIT_USER" "$WHEELYARD_GIT_TOKEN"; }; answer'
)
# Git chooses its ssh program in this order.
_OVER_SSH = """!connect() {
    program=${GIT_SSH_COMMAND:-$(git config core.sshCommand)}
    if [ -n "$program" ]; then eval "$program" '"$@"'; else "${GIT_SSH:-ssh}" "$@"; fi
}; connect"""


class Credential(BaseModel, extra="forbid"):
    """A token for an https source, or a private key with no passphrase for an ssh one."""

    token: str | None = Field(default=None, pattern=_ONE_LINE, max_length=4096)
    username: str = Field(default="x-access-token", pattern=_ONE_LINE, max_length=200)
    ssh_key: str | None = Field(default=None, pattern=r"^[^\x00]*PRIVATE KEY-----[^\x00]*$", max_length=16_384)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.token is None) == (self.ssh_key is None):
            raise ValueError("give either `token` or `ssh_key`")
        return self


@dataclass(frozen=True)
class RemoteRefs:
    default: str | None
    branches: list[str]
    tags: list[str]


@dataclass(frozen=True)
class Transport:
    """Runs git's network commands. `credential` is sent only to the host of `source`."""

    settings: Settings
    source: str | None = None
    credential: Credential | None = None

    @classmethod
    def of_project(cls, settings: Settings, source: str, credential: dict[str, str] | None) -> Self:
        return cls(settings, source.removeprefix("git+"), Credential.model_validate(credential) if credential else None)

    @property
    def privacy(self) -> str:
        """A hash of the credential. Mirrors are stored per credential, so no project reads another's private copy."""
        return digest_of(self.credential.model_dump()) if self.credential else ""

    def rewritten(self, url: str) -> str:
        mirrors = self.settings.git_mirrors
        prefix = max((prefix for prefix in mirrors if url.startswith(prefix)), key=len, default=None)
        return url if prefix is None else mirrors[prefix] + url.removeprefix(prefix)

    def token_origin(self, url: str) -> str | None:
        """Return the scheme, host and port at which the project's token is valid, if `url` is on that host."""
        source = self.source or ""
        applies = self.credential and self.credential.token and host_of(url) == host_of(source)
        return "/".join(source.split("/")[:3]) if applies and source.startswith(("http://", "https://")) else None

    def run(
        self,
        repository: Path,
        command: Sequence[str],
        url: str,
        refs: Sequence[str],
        *,
        progress: Progress,
        follow_redirects: bool = True,
        timeout: float | None = None,
    ) -> str:
        """Run `git ls-remote` or `git fetch`. Pass `url` through `rewritten` first."""
        with self._authentication(url) as (config, env):
            if not follow_redirects:
                config["http.followRedirects"] = "false"
            if self.settings.ca_bundle:
                env["GIT_SSL_CAINFO"] = str(self.settings.ca_bundle)
            owner = [_ANY_OWNER] if local_path_of(url) else []
            arguments = [f"--git-dir={repository}", *command, *owner, "--", url, *refs]
            try:
                return git(
                    Path("/"), *arguments, progress=progress, user_config=True, config=config, env=env, timeout=timeout
                )
            except GitError as error:
                # The message quotes the server, which may echo the token.
                token = self.credential and self.credential.token
                raise GitError(command[0], error.reason.replace(token, "***") if token else error.reason) from None

    def as_git_reaches(self, url: str, progress: Progress) -> str:
        """Apply the mirrors, and then the `insteadOf` rules of this machine's git configuration."""
        return self.run(
            Path("/dev/null"), ["ls-remote", "--get-url"], self.rewritten(url), [], progress=progress
        ).strip()

    def login_for(self, url: str, progress: Progress) -> bytes | None:
        """Return the `user:password` that git would send to this web URL, if any."""
        with self._authentication(url) as (config, env), suppress(GitError):
            answer = git(
                Path("/"),
                *("credential", "fill"),
                stdin=f"url={url}\n",
                progress=progress,
                user_config=True,
                config=config,
                env=env,
                timeout=_LISTING_SECONDS,
            )
            values = {key: value for key, _, value in (line.partition("=") for line in answer.split("\n"))}
            return os.fsencode(f"{values.get('username', '')}:{values.get('password', '')}")
        return None

    def run_over_ssh(
        self, url: str, destination: str, port: str | None, command: Sequence[str], progress: Progress
    ) -> str:
        """Run `command` on the host of an ssh remote, with the key and the ssh program that git would use."""
        arguments = [*(["-p", port] if port else []), "--", destination, shlex.join(command)]
        with self._authentication(url) as (config, env):
            # An alias that starts with ! is a shell command, to which git appends the arguments, quoted.
            config["alias.over-ssh"] = _OVER_SSH
            return git(
                Path("/"),
                *("over-ssh", *arguments),
                progress=progress,
                user_config=True,
                config=config,
                env=env,
                timeout=_LISTING_SECONDS,
            )

    def list_refs(self, source: str) -> RemoteRefs | None:
        """Return the branches, and the tags with the highest version first. Return None for a source not in git."""
        try:
            match parse_project_source(source):
                case GitUrl(url):
                    pass
                case LocalPath(path) if is_repository(path):
                    url = str(path)
                case _:
                    return None
        except OSError as error:
            raise unreachable(source, error.strerror or "") from error
        try:
            listing = self.run(
                Path("/dev/null"),
                ["ls-remote", "--symref"],
                self.rewritten(url),
                ["HEAD", "refs/heads/*", "refs/tags/*"],
                progress=Progress(lambda _: None),
                timeout=_LISTING_SECONDS,
            )
        except GitError as error:
            raise unreachable(url, error.reason) from error
        listing = listing.encode(errors="replace").decode()
        default = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)
        branches, tags = (
            re.findall(rf"^\w+\trefs/{kind}/([^^\n]+)$", listing, re.MULTILINE) for kind in ("heads", "tags")
        )
        return RemoteRefs(default[1] if default else None, branches, sorted(tags, key=_version_order, reverse=True))

    @contextmanager
    def _authentication(self, url: str) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
        credential, source = self.credential, self.source or ""
        if credential is None or host_of(url) != host_of(source):
            yield {}, {}
        elif credential.token:
            # git limits the helper to this origin, even after a redirect. The empty value disables other helpers.
            origin = "/".join(source.split("/")[:3])
            config = {"credential.helper": "", f"credential.{origin}.helper": _CREDENTIAL_HELPER}
            yield config, {"WHEELYARD_GIT_USER": credential.username, "WHEELYARD_GIT_TOKEN": credential.token}
        else:
            with tempfile.NamedTemporaryFile("w", dir=self.settings.data, prefix=".ssh-key-") as key:
                # ssh refuses a key with CRLF line ends, which browser forms send, or without a final line feed.
                key.write((credential.ssh_key or "").replace("\r\n", "\n").strip() + "\n")
                key.flush()
                options = ["IdentitiesOnly=yes", "BatchMode=yes", "StrictHostKeyChecking=accept-new"]
                options.append(f'UserKnownHostsFile="{self.settings.data / "known_hosts"}"')
                ssh = ["ssh", "-i", key.name, *(word for option in options for word in ("-o", option))]
                yield {}, {"GIT_SSH_COMMAND": shlex.join(ssh)}


def unreachable(url: str, reason: str) -> InputError:
    return InputError(
        "unreachable-repository",
        f"The repository {hide_credentials(url)} cannot be read: {reason}",
        "Check the URL and that its host can be reached. A private repository needs a credential on the project.",
    )


def _version_order(tag: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.findall(r"[0-9]+|[^0-9]+", tag)]
