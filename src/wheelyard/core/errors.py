"""The errors shown to users. Each has a code, a message with the cause, and a hint with the next step."""

import difflib
import errno
import re
from collections.abc import Iterable
from typing import ClassVar

from wheelyard.core.records import Diagnosis, Problem, Status

NO_SPACE = "o space left on device"  # matches both "No space" and "no space"

_MAX_CHOICES = 12
_CAUSES = {
    **dict.fromkeys(("download-failed", "needs-network", "network-failed"), "network"),
    "executable-stack": "elf-not-loadable",
}
_TOOL_ERROR_CODES = ("git-failed", "docker-failed")


class WheelyardError(Exception):
    outcome: ClassVar[Status] = Status.ERRORED
    exit_code: ClassVar[int] = 3
    http_status: ClassVar[int] = 500

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        # Set by code that knows more about the failure than the message and hint say.
        self.diagnosis: Diagnosis | None = None

    @property
    def cause(self) -> str:
        return _CAUSES.get(self.code, self.code)

    @property
    def plain_diagnosis(self) -> Diagnosis | None:
        found = Diagnosis(cause=self.cause, subject=None, line=None, fix=self.hint, error=self.message)
        return None if self.outcome in (Status.CANCELLED, Status.SKIPPED) else found

    @property
    def problem(self) -> Problem:
        return Problem(code=self.code, message=self.message, hint=self.hint)


class ServiceError(WheelyardError):
    """A failure of Docker, the disk, the network or the database."""

    http_status = 503


class InputError(WheelyardError):
    """The request or its input is invalid."""

    outcome = Status.FAILED
    exit_code = 2
    http_status = 422


class NotFoundError(InputError):
    http_status = 404


class ConflictError(InputError):
    http_status = 409


class TooLargeError(InputError):
    http_status = 413


class BuildFailedError(WheelyardError):
    """The project did not build, or its wheel does not work."""

    outcome = Status.FAILED
    exit_code = 1


class CancelledError(WheelyardError):
    outcome = Status.CANCELLED
    exit_code = 1

    def __init__(self, why: str = "The build was cancelled.") -> None:
        super().__init__("cancelled", why, "Retry it to build again.")


class SkippedError(WheelyardError):
    """One build of a grid cannot work, which is nobody's fault. The other builds go on."""

    outcome = Status.SKIPPED
    exit_code = 1


def timed_out(seconds: float) -> BuildFailedError:
    message = f"The build ran past its limit of {seconds:g} seconds."
    return BuildFailedError("timed-out", message, "Raise WHEELYARD_TIMEOUT_SECONDS.")


def disk_full(detail: str) -> ServiceError:
    return ServiceError("disk-full", f"The disk is full. {detail}", "Free some space with `wheelyard gc`, then retry.")


def as_wheelyard_error(error: Exception) -> WheelyardError:
    """Convert any exception to a WheelyardError, which can be shown and stored."""
    if isinstance(error, WheelyardError):
        own_words = re.sub(r"remote: .*", "", error.message)  # a git server's disk is not ours
        return disk_full(error.message) if error.code in _TOOL_ERROR_CODES and NO_SPACE in own_words else error
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or NO_SPACE in str(error):
        return disk_full(f"{error}.")
    if isinstance(error, OSError):
        return ServiceError(
            "system-error",
            f"The system refused an operation: {error}",
            "Check the free space and permissions of WHEELYARD_DATA and WHEELYARD_CACHE, then retry.",
        )
    return ServiceError(
        "internal-error",
        f"Internal error in Wheelyard: {type(error).__name__}: {error}",
        "Retry, and report it if it happens again. WHEELYARD_DEBUG=1 shows the traceback.",
    )


def list_choices(choices: Iterable[str], near: str = "") -> str:
    """Join the first few choices with commas, starting with those most similar to `near`."""
    names = list(choices)
    likely = difflib.get_close_matches(near, names, n=3) if near else []
    shown = [*likely, *(name for name in names if name not in likely)][:_MAX_CHOICES]
    rest = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    return (", ".join(shown) or "none") + rest
