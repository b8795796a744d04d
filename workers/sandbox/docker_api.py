"""Connects to a container engine, and turns the errors of Docker's SDK into ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import docker
import docker.errors

from wheelyard.core.errors import ServiceError

# The SDK lets the errors of `requests` through, and those are OSErrors. It expects every stream to hold JSON.
ENGINE_ERRORS = (docker.errors.DockerException, docker.errors.StreamParseError, OSError)
ENGINE_HINT = "Check that Docker runs and that this user may use it, or set WHEELYARD_SANDBOX=bubblewrap."


def connect(timeout_seconds: float, like: docker.APIClient | None = None) -> docker.APIClient:
    """Connect to the engine that DOCKER_HOST names. With `like`, the engine is not asked for its API version again."""
    return docker.from_env(version=like.api_version if like else None, timeout=timeout_seconds).api  # type: ignore[arg-type]


@contextmanager
def engine_errors(what: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        reason = getattr(error, "explanation", None) or _root_cause(error)
        raise ServiceError("docker-failed", f"{what}: {reason}", ENGINE_HINT) from error


def _root_cause(error: BaseException) -> BaseException:
    while (earlier := error.__cause__ or error.__context__) is not None:
        error = earlier
    return error
