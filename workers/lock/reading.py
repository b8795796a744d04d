"""Reads a lock file, whichever version of Wheelyard wrote it."""

import json
from collections.abc import Iterator
from typing import Any

from packaging.version import InvalidVersion, Version
from pydantic import ValidationError

from wheelyard import __version__
from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_LOCK
from wheelyard.core.nesting import TooDeepError, check_json_nesting
from wheelyard.images.layers import CURRENT_ASSEMBLY, FIRST_ASSEMBLY
from wheelyard.workers.lock.model import FORMAT, LockFile
from wheelyard.workers.lock.revisions import REVISIONS

_OTHER_FILES: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\x03\x04": "a wheel or another zip file",
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed, and a lock or a bundle must not be",
    b"<": "a web page",
}


def read_lock(content: bytes, origin: str) -> LockFile:
    """Parse a lock and check its digest. `origin` names it in errors.

    Before building from a lock that this installation did not write, also call `validation.validate_lock`.
    """
    if kind := next((kind for start, kind in _OTHER_FILES.items() if content.startswith(start)), None):
        raise invalid_lock(origin, f"it is {kind}")
    if len(content) > LARGEST_LOCK:
        raise invalid_lock(origin, f"it is larger than {LARGEST_LOCK >> 20} MiB")
    try:
        check_json_nesting(content)
        document = json.loads(content)
        json.dumps(document, ensure_ascii=False).encode()  # an escape can stand for half a character
    except TooDeepError as error:
        raise invalid_lock(origin, str(error)) from None
    except ValueError as error:
        raise invalid_lock(origin, f"it is not JSON ({error})") from None
    if not isinstance(document, dict) or not isinstance(document.get("inputs"), dict):
        raise invalid_lock(origin, "it has no `inputs` object")
    if unknown := next(_unknown_versions(document), None):
        raise _from_another_version(origin, document, unknown)
    try:
        lock_file = LockFile.from_stored(document, content)
        digest = lock_file.inputs.digest
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"`{'.'.join(map(str, problem['loc']))}`: {problem['msg']}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    except (KeyError, TypeError, AttributeError) as error:
        reason = f"its `inputs` are not laid out as Wheelyard writes them ({error})"
    else:
        if digest == lock_file.digest:
            return lock_file
        reason = f"its inputs have the digest {digest[:12]}, but it states {lock_file.digest[:12]}"
    if is_later(document.get("written_by")):
        raise _from_another_version(origin, document, reason)
    raise invalid_lock(origin, reason)


def invalid_lock(origin: str, reason: str) -> InputError:
    hint = "Use the unedited x.whl.lock.json that came with the wheel."
    return InputError("bad-lock", f"{origin} is not a valid lock: {reason[:500]}.", hint)


def other_version(origin: str, written_by: str | None, reason: str) -> InputError:
    writer = f"Wheelyard {written_by}" if written_by else "another version of Wheelyard"
    return InputError(
        "other-lock-version",
        f"{origin} was written by {writer}, and Wheelyard {__version__} cannot use it: {reason}.",
        f"Install {writer} or later." if written_by else "Use the version of Wheelyard that wrote it.",
    )


def is_later(written_by: object) -> bool:
    version = _version_in(written_by)
    return version is not None and version > Version(__version__)


def _version_in(written_by: object) -> Version | None:
    try:
        return Version(written_by[:100]) if isinstance(written_by, str) else None
    except InvalidVersion:
        return None


def _from_another_version(origin: str, document: dict[str, Any], reason: str) -> InputError:
    version = _version_in(document.get("written_by"))
    return other_version(origin, str(version) if version else None, reason)


def _unknown_versions(document: dict[str, Any]) -> Iterator[str]:
    inputs = document["inputs"]
    layers = inputs["toolchain"] if isinstance(inputs.get("toolchain"), list) else []
    assemblies = range(FIRST_ASSEMBLY, CURRENT_ASSEMBLY + 1)
    for kind, found, known in (
        ("format", document.get("format"), range(1, FORMAT + 1)),
        ("revision", inputs.get("revision"), REVISIONS),
        *(("layer assembly", layer.get("assembly"), assemblies) for layer in layers if isinstance(layer, dict)),
    ):
        if isinstance(found, int) and found not in known:
            yield f"it has {kind} {found}, and this version supports {', '.join(map(str, known))}"
