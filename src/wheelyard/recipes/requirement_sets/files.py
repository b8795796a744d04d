"""Where a wheelhouse's files come from, which decides what they may name: variables, paths and addresses."""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses, host_of, local_path_of
from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.limits import LARGEST_REQUIREMENT_FILES
from wheelyard.recipes.pip_lines import shown
from wheelyard.recipes.requirement_files import FileBudget, bad_requirement, decoded

_ODD_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]|^(?:/|[A-Za-z]:|\.\.?(?:/|$))")


class Files(ABC):
    """By default they are a stranger's, and may name only the allowed hosts."""

    def __init__(self, allowed: AllowedAddresses) -> None:
        self.allowed = replace(allowed, local_paths=False)
        # The text of each file that was read.
        self.texts: dict[str, str] = {}

    def text(self, name: str, place: str = "") -> str:
        """`place` is the line that names the file, if one does."""
        if name not in self.texts:
            self.texts[name] = self._read(name, place)
        return self.texts[name]

    @abstractmethod
    def _read(self, name: str, place: str) -> str: ...

    def variable(self, name: str, place: str) -> str:
        message = f"In {place}, ${{{name[:80]}}} has no value: the service fills in no variables."
        raise bad_requirement(message, "Write it out, or make the wheelhouse on your own machine.")

    def path(self, written: str, place: str, *folders: str) -> Path:
        """Return the absolute path of a file or folder, from the first of `folders` that has it."""
        raise InputError(
            "address-not-allowed",
            f"In {place}, {shown(written)!r} is a local path, which the service cannot read.",
            "Name a release or a git URL, leave it out, or make the wheelhouse on your own machine.",
        )

    def admit(self, url: str, place: str) -> None:
        """Raise unless the URL, which is not a local one, may be fetched."""
        host = _host_at(url, place)
        if not self.allowed.allows(url):
            if host in self.allowed.hosts:
                raise _unsupported(url, place)
            message = f"In {place}, {shown(url)} is on {host}, which is not an allowed host."
            raise InputError("address-not-allowed", message, "An admin can add it to WHEELYARD_ALLOWED_HOSTS.")

    def admit_if_trusted(self, url: str) -> None:  # noqa: B027
        """For a file that is known by its hash, and that an index may have too."""


class UploadedFiles(Files):
    def __init__(self, files: Mapping[str, str], allowed: AllowedAddresses) -> None:
        super().__init__(allowed)
        self._files: dict[str, str] = {}
        budget = FileBudget()
        for given, text in files.items():
            if (name := uploaded_name(given)) in self._files:
                raise InputError("bad-file-name", f"Two of the files are called {name}.", "Send each path once.")
            budget.spend(name, len(text.encode(errors="replace")))
            self._files[name] = re.sub(r"[\ud800-\udfff]", "\ufffd", text)

    def _read(self, name: str, place: str) -> str:
        if name not in self._files:
            subject = f"In {place}, the file" if place else "The file"
            raise bad_requirement(
                f"{subject} {shown(name)} is not among those that were sent: {list_choices(self._files, name)}.",
                "Send it too, under that path. Letter case matters.",
            )
        return self._files[name]


class FilesOnDisk(Files):
    """Files on this machine, read as the service would read them. Only the service knows its allowed hosts."""

    def __init__(self, allowed: AllowedAddresses) -> None:
        super().__init__(allowed)
        self._budget = FileBudget()

    def _read(self, name: str, place: str) -> str:
        try:
            with Path(name).open("rb") as file:
                content = file.read(LARGEST_REQUIREMENT_FILES + 1)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            if place:
                raise bad_requirement(f"In {place}, {shown(name)} cannot be read: {reason}.", "Check it.") from None
            hint = "Give the path of a requirements.txt, a pylock.toml or a pyproject.toml."
            raise InputError("unreadable-file", f"{name} cannot be read: {reason}.", hint) from None
        self._budget.spend(name, len(content))
        return decoded(content)

    def admit(self, url: str, place: str) -> None:
        _host_at(url, place)


class OwnFiles(FilesOnDisk):
    """The files of the person who runs the command. They may name whatever pip would follow."""

    def __init__(self, allowed: AllowedAddresses) -> None:
        super().__init__(allowed)
        self.allowed = replace(allowed, local_paths=True)

    def variable(self, name: str, place: str) -> str:
        if not (value := os.environ.get(name)):
            raise bad_requirement(f"In {place}, the variable {name[:80]} is not set.", "Export it, or write it out.")
        return value

    def path(self, written: str, place: str, *folders: str) -> Path:
        plain = os.path.expanduser(local_path_of(written) or written.replace("\\", "/"))  # noqa: PTH111 (never raises)
        for folder in folders:
            if os.path.exists(path := os.path.abspath(Path(folder, plain))):  # noqa: PTH100, PTH110
                return Path(path)
        raise bad_requirement(f"In {place}, there is no file or folder {shown(written)!r}.", "Correct its path.")

    def admit(self, url: str, place: str) -> None:
        self.admit_if_trusted(url)
        if not self.allowed.allows(url):
            raise _unsupported(url, place)

    def admit_if_trusted(self, url: str) -> None:
        if (host := host_of(url)) and host not in self.allowed.hosts:
            self.allowed = replace(self.allowed, hosts=self.allowed.hosts | {host})


def uploaded_name(given: str) -> str:
    if _ODD_NAME.search(name := posixpath.normpath(given.strip().replace("\\", "/"))):
        raise InputError(
            "bad-file-name",
            f"{given[:80]!r} cannot be the name of a file.",
            "Give a relative path with no `..`, such as requirements/base.txt.",
        )
    return name


def _host_at(url: str, place: str) -> str:
    if (host := host_of(url)) is None:
        raise _unsupported(url, place)
    return host


def _unsupported(url: str, place: str) -> InputError:
    message = f"In {place}, {shown(url)} is not a supported URL."
    return InputError("address-not-allowed", message, "Use an http, https or git+ URL with no `..` in it.")
