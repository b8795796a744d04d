"""Checks the unconditional requirements in a project's CMake files."""

import re
from collections.abc import Iterator

from wheelyard.core.addresses import authority_of, hide_credentials
from wheelyard.core.hosts import host_to_allow, parse_host
from wheelyard.recipes.plans import Plan
from wheelyard.workers.preflight.cmake_files import Command, commands_of
from wheelyard.workers.preflight.inventory import Inventory
from wheelyard.workers.preflight.problems import PreflightProblem
from wheelyard.workers.tables import providers

_OLDEST_FOR_CMAKE_4 = (3, 5)
_POLICY_SWITCH = "CMAKE_POLICY_VERSION_MINIMUM"
_COMPILERS = {"CUDA": "nvcc", "Fortran": "gfortran"}
_FINDS = {"find_program": "tool", "find_path": "header", "find_file": "header", "find_library": "library"}
# These commands can create files or fetch packages that the source does not have.
_MAY_SUPPLY = re.compile(
    r"execute_process|configure_file|fetchcontent_\w+|cpm\w+|hunter\w+|conan\w+|vcpkg\w+|cmake_language"
)
_DOWNLOADING = ("fetchcontent_declare", "externalproject_add")
_URL = re.compile(r"(?:https?|ftp|git|ssh)://|git@")
_WRITING = {"DOWNLOAD", "WRITE", "COPY", "COPY_FILE", "ARCHIVE_EXTRACT", "CREATE_LINK", "RENAME"}


class CMakeChecks:
    """Finds what CMake will need and the image lacks.

    `settings` is the text of the recipe and pyproject.toml. `version` is CMake's, or None if the backend installs its
    own.
    """

    def __init__(self, have: Inventory, settings: str, version: str | None, *, certain: bool, may_update: bool) -> None:
        self._have = have
        self._version = version
        self._may_update = may_update
        self._certain = certain
        self._may_be_supplied = self._has_unread_files = False
        self._settings = settings.upper()

    def problems(self, top: str) -> Iterator[PreflightProblem]:
        for command in commands_of(self._have.text, top):
            if command.always and command.arguments:
                yield from self._check(command)
            first = command.arguments[0] if command.arguments else ""
            # A missing folder has already been reported, and has no unread files that could supply anything.
            self._has_unread_files |= command.is_opaque and not (command.folder and self._have.is_empty(command.folder))
            self._may_be_supplied |= self._has_unread_files
            if command.name in ("set", "list", "macro", "function"):
                self._settings += " " + " ".join(command.arguments[: 1 + (command.name == "list")]).upper()
            self._may_be_supplied |= bool(_MAY_SUPPLY.fullmatch(command.name)) or (
                command.name == "file" and first in _WRITING
            )

    def _check(self, command: Command) -> Iterator[PreflightProblem]:
        have, name, arguments = self._have, command.name, command.arguments
        if name == "cmake_minimum_required" and len(arguments) > 1:
            yield from self._check_version(command)
        elif command.folder and have.is_empty(command.folder):
            yield PreflightProblem.empty_submodule(
                command.folder, command.place, certain=self._certain and not self._may_be_supplied
            )
        elif name in ("project", "enable_language") and "OPTIONAL" not in arguments:
            languages = arguments[name == "project" :]
            for tool in (tool for language, tool in _COMPILERS.items() if language in languages):
                if "DESCRIPTION" not in arguments and not have.has_tool(tool):
                    yield self._missing("tool", tool, command, "_COMPILER", "CUDACXX", '"FC"')
        elif name in _DOWNLOADING or (name, arguments[0]) == ("file", "DOWNLOAD"):
            yield from self._check_download(command)
        elif "REQUIRED" in arguments and not re.search(r"PATHS|HINTS|\$", " ".join(arguments)):
            yield from self._check_find(command)

    def _check_download(self, command: Command) -> Iterator[PreflightProblem]:
        """Only warns: CMake may never use what it declares, or may find an installed copy."""
        plan, (name, *rest) = self._have.plan, command.arguments
        url = next((each for each in rest if _URL.match(each)), None)
        supplied = {(each.fetch_content or "").upper() for each in plan.downloads}
        is_supplied = name.upper() in supplied or any(url in each.url for each in plan.downloads)
        has_other_source = "FIND_PACKAGE_ARGS" in rest or "FETCHCONTENT_SOURCE_DIR" in self._settings
        if url and not (plan.network or is_supplied or has_other_source) and (why := _refusal_of(url, plan)):
            message = f"{command.place} downloads {hide_credentials(url)}, {why[0]}."
            yield PreflightProblem("network", None, message, f"If the build needs it, {why[1]}.", certain=False)

    def _check_find(self, command: Command) -> Iterator[PreflightProblem]:
        have, (first, *rest) = self._have, command.arguments
        names = [each for each in rest if not each.isupper() and not each.startswith("IMPORTED")]
        if command.name == "find_package":
            yield from self._check_package(first, command)
        elif command.name == "pkg_check_modules":
            for name in names:
                yield from self._check_package(re.split("[<>=]", name)[0], command)
        elif (kind := _FINDS.get(command.name)) and len(names) == 1 and re.fullmatch(r"\w[\w./+-]{0,99}", names[0]):
            present = {"tool": have.has_tool, "header": have.has_header, "library": have.has_library}[kind]
            if ".." not in names[0] and not present(names[0]) and not have.brings(names[0]):
                yield self._missing(kind, names[0], command, first)

    def _check_package(self, name: str, command: Command) -> Iterator[PreflightProblem]:
        if name in ("CUDA", "CUDAToolkit") and not self._have.has_tool("nvcc"):
            yield self._missing("tool", "nvcc", command, "CUDA")
        elif (provider := providers.of_name(name)) and not self._have.has_package(name, provider):
            yield self._missing("package", name, command, f"{name}_")
        elif name in ("pybind11", "nanobind") and not self._have.brings(name):
            installed = any(spec.startswith(name) for spec in self._have.plan.packages)
            yield from () if installed else [self._missing("module", name, command, f"{name}_")]

    def _missing(self, kind: str, name: str, command: Command, *hints: str) -> PreflightProblem:
        general = ("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "PKG_CONFIG_PATH", "FIND_PACKAGE")
        may_be_found = self._may_be_supplied or any(hint.upper() in self._settings for hint in (*hints, *general))
        return PreflightProblem.missing(
            kind, name, command.place, self._have.plan, certain=self._certain and not may_be_found
        )

    def _check_version(self, command: Command) -> Iterator[PreflightProblem]:
        wanted = re.fullmatch(r"([0-9][0-9.]{0,20}?)(?:\.\.\.([0-9][0-9.]{0,20}))?", command.arguments[1])
        if wanted is None or self._version is None:
            return
        has = f"and the image has {self._version}."
        if _numbers(wanted[1]) > _numbers(self._version) and not self._may_update:
            message = f"{command.place} needs CMake {wanted[1]}, {has}"
            change = {"packages": [f"cmake>={wanted[1]}"]}
            yield PreflightProblem(
                "cmake-too-old", "cmake", message, "Ask for a newer one in `packages`.", self._certain, change
            )
        is_old = _numbers(wanted[2] or wanted[1]) < _OLDEST_FOR_CMAKE_4
        if is_old and _numbers(self._version) >= (4,) and _POLICY_SWITCH not in self._settings:
            message = f"{command.place} is written for CMake {wanted[1]}, which CMake 4 refuses, {has}"
            fix, change = "Ask for cmake<4 in `packages`.", {"packages": ["cmake<4"]}
            yield PreflightProblem(
                "cmake-policy-removed", "cmake", message, fix, self._certain and not self._has_unread_files, change
            )


def _numbers(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"[0-9]+", version)), 0, 0)[:3]


def _refusal_of(url: str, plan: Plan) -> tuple[str, str] | None:
    """Return why the proxy would refuse the URL, and what to do about that."""
    if not url.startswith(("http://", "https://")):
        return "and a build can download only over HTTP and HTTPS", "give it an https address with `patches`"
    try:
        host, authority = parse_host(host_to_allow(url)), authority_of(url)
    except ValueError:  # a variable stands for the host
        host = authority = "HOST"
    names = {authority, authority.rpartition(":")[0]}
    if plan.download_hosts and (host == "HOST" or names & {*plan.download_hosts}):
        return None
    return "whose host is not allowed", f"build with --allow-host {host}, or have an admin add it to `download-hosts`"
