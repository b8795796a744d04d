"""Runs git. Nothing that a repository holds can make these calls run a command."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import ServiceError
from wheelyard.core.progress import Progress

# These configure how the operator reaches remotes. Other GIT_ variables could point git at another repository.
_TRANSPORT_VARIABLES = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_PROXY_", "GIT_CONFIG_")
_SETTINGS = {
    "core.hooksPath": "/dev/null",
    "core.fsmonitor": "false",
    "gc.auto": "0",
    # git 3 defaults to reftable, in which HEAD and the locks of refs are not plain files.
    "init.defaultRefFormat": "files",
    "maintenance.auto": "false",
    "fetch.recurseSubmodules": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}


class GitError(ServiceError):
    def __init__(self, command: str, stderr: str, status: int | None = None) -> None:
        self.status = status
        lines = [line.strip() for line in hide_credentials(stderr).splitlines() if line.strip()]
        self.reason = " ".join(line.removeprefix("fatal: ") for line in lines[:3])[:600]
        super().__init__(
            "git-failed", f"git {command} failed: {self.reason}", "Retry; if it fails again, check the disk."
        )


def git(
    folder: Path,
    *arguments: str,
    progress: Progress,
    user_config: bool = False,
    config: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> str:
    """Run git in `folder` and return its output.

    Without `user_config`, git ignores this machine's configuration, so a checkout is the same everywhere.
    """
    kept = _TRANSPORT_VARIABLES if user_config else ()
    environment = {
        key: value for key, value in os.environ.items() if key.startswith(kept) or not key.startswith("GIT_")
    }
    environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh", "LC_ALL": "C"}
    environment |= {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", **(env or {})}
    settings = {**_SETTINGS, **(config or {})}
    if not user_config:
        environment |= {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        settings["core.attributesFile"] = "/dev/null"
    options = [argument for name, value in settings.items() for argument in ("-c", f"{name}={value}")]
    command = next(argument for argument in arguments if not argument.startswith("-"))
    try:
        process = subprocess.Popen(
            ["git", "-C", str(folder), *options, *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # no terminal, so ssh cannot prompt
        )
    except FileNotFoundError:
        raise ServiceError("no-git", "git is not installed on the server.", "Install git and retry.") from None

    def kill() -> None:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    with process, progress.on_stop(kill):
        try:
            stdout, stderr = process.communicate(os.fsencode(stdin), timeout)
        except subprocess.TimeoutExpired:
            raise GitError(command, f"timed out after {timeout:g} s") from None
        finally:
            kill()
    if process.returncode != 0:
        raise GitError(command, stderr.decode(errors="replace"), process.returncode)
    return os.fsdecode(stdout)


def object_format_of(object_id: str) -> str:
    """Return the hash algorithm of the repository that has this object, by the name that git and hashlib share."""
    return "sha256" if len(object_id) == 64 else "sha1"


def split_records(output: str) -> list[str]:
    """Split the output of a git command that was run with `-z`."""
    return [record for record in output.split("\0") if record]


def is_repository(folder: Path) -> bool:
    return (folder / ".git").exists() or is_bare_repository(folder)


def is_bare_repository(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir() and (folder / "refs").is_dir()
