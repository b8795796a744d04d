"""Records what pip and system package managers are asked to install, so that it is done before the offline build."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from wheelyard.core import nvidia
from wheelyard.core.addresses import AllowedAddresses, hide_credentials
from wheelyard.recipes.pip_lines import ADDRESS_OPTIONS, Option, PipLine, parse_arguments, render_line, shown
from wheelyard.recipes.requirement_files import extras_of_project, why_unreachable
from wheelyard.recipes.requirements import name_in
from wheelyard.workers.cibuildwheel.pip_variables import arguments_in
from wheelyard.workers.tables import providers

# Gives the source's file that a word of a command names, or None.
FileFinder = Callable[[str], str | None]

_NO_SUCH_OPTION = "Wheelyard does not have that option. Pin the versions that you need, with `requires` in a recipe"

# Other compilers are here too, since the image's GCC stands in for them.
_IN_THE_IMAGE = re.compile(
    r"gcc(-c\+\+)?|g\+\+|build-(essential|base)|make|cmake3?|ninja(-build)?|s?ccache|git|pkg-?config|pkgconf.*|patch(elf)?"
    r"|tar|xz|xz-utils|gzip|which|binutils|epel-release|glibc.*|libc6?|musl.*|(linux|kernel)-headers|libstdc\+\+.*|sudo"
    r"|libatomic1?|libgomp1?|python[0-9.]*(-pip)?|ca-certificates|bash|coreutils|(find|diff)utils|g?awk|sed|grep"
    r"|(llvm-|gcc-|dev)toolset(?!.*fortran).*|(dnf|yum)-(plugins-core|utils)|redhat-rpm-config|development tools"
)
_INSTALL_VERBS = {"install", "add", "groupinstall", "localinstall", "reinstall"}
_OTHER_VERBS = {"remove", "erase", "purge", "swap", "downgrade", "builddep", "build-dep"}
_RUST_TOOLCHAIN = re.compile(
    r"(?:--default-toolchain[= ]|rustup (?:default|(?:toolchain )?install|override set) )(\w\S*)"
)
SYSTEM_INSTALLERS = ("yum", "dnf", "microdnf", "apt-get", "apt", "apk")


def is_in_the_image(name: str) -> bool:
    return _IN_THE_IMAGE.fullmatch(name) is not None


def requirement_files(arguments: list[str]) -> list[str]:
    return [word for flag, word in pairwise(arguments) if flag in ("-r", "--requirement")]


@dataclass
class Installs:
    allowed: AllowedAddresses
    for_test: bool = False
    extras: list[str] = field(default_factory=list)
    # Entries of a recipe's `requires`. Those in `shared` are options for every requirement.
    requires: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    unknown_packages: list[str] = field(default_factory=list)
    # What an installer was told and Wheelyard will not follow, and why.
    ignored: dict[str, str] = field(default_factory=dict)
    # The URLs that hold credentials, which must not stay in a script.
    secret_urls: set[str] = field(default_factory=set)
    _for_alpine: list[str] = field(default_factory=list)
    _has_other_installer: bool = False

    def all_packages(self) -> list[str]:
        """Return the packages with their companions. `apk` lines are for musl images, and count only if alone."""
        named = self.packages if self._has_other_installer else [*self.packages, *self._for_alpine]
        return list(dict.fromkeys(each for name in named for each in providers.packages_for(name)))

    def take_pip_arguments(
        self, words: list[str], find: FileFinder, variables: Mapping[str, str], *, replaces: bool = False
    ) -> bool:
        """Record the arguments of `pip install`, and the `variables` that were set for that command alone.

        With `replaces`, its versions replace those of earlier commands. Return False, and record nothing, if an
        argument is a path, needs a shell, or is an unknown option.
        """
        try:
            line = parse_arguments(words)
        except ValueError:
            return False
        files = [find(path) for flag, path in line.options if flag == "--requirement"]
        extras = [extras_of_project(path) if self.for_test else None for path in line.paths]
        if not all(files) or None in extras or re.search("[$`]", "".join(line.requirements)):
            return False
        options = [*self._options_in(variables, find), *self._usable(line, find)]
        self.secret_urls.update(word for word in words if hide_credentials(word) != word)
        self.extras += [extra for each in extras for extra in each or ()]
        self.requires += [render_line("", [option]) for option in options if option[0] == "--constraint"]
        if replaces:
            limited = {name_in(text) for text in line.requirements if re.search("[=<>@]", text) and ";" not in text}
            self.requires = [entry for entry in self.requires if name_in(entry) not in limited]
        own = [option for option in options if option[0] != "--constraint"]
        self.requires += [render_line(text, own) for text in (*line.requirements, *(f"-r {name}" for name in files))]
        return True

    def take_variables(self, variables: Mapping[str, str], find: FileFinder) -> None:
        """Record the variables of pip and uv that are set for the whole build, or the whole test."""
        self.shared += [render_line("", [option]) for option in self._options_in(variables, find)]

    def take_frontend_option(self, words: list[str], find: FileFinder) -> None:
        options = self._read(" ".join(words), words, find)
        self.shared += [render_line("", [option]) for option in options]

    def _options_in(self, variables: Mapping[str, str], find: FileFinder) -> list[Option]:
        self.secret_urls.update(word for _, words in arguments_in(variables) for word in _secret_values(words))
        return [option for name, words in arguments_in(variables) for option in self._read(name, words, find)]

    def _read(self, origin: str, words: list[str], find: FileFinder) -> list[Option]:
        """Read options that come with no requirement."""
        if self.for_test and any(word.startswith("--build-constraint") for word in words):
            return []
        spelled = r"^--(?:build-constraints?|dependency-constraints-txt)\b"
        try:
            line = parse_arguments([re.sub(spelled, "--constraint", word) for word in words])
        except ValueError:
            line = None
        if not (line and words) or line.requirements or line.paths or "--requirement" in dict(line.options):
            self.ignored[shown(origin)] = _NO_SUCH_OPTION
            return []
        return self._usable(line, find)

    def _usable(self, line: PipLine, find: FileFinder) -> list[Option]:
        self.ignored |= dict.fromkeys(line.ignored, _NO_SUCH_OPTION)
        usable = []
        for flag, value in line.options:
            name = find(value) if flag == "--constraint" else value
            if name is None:
                self.ignored[f"{flag} {shown(value)}"] = "the source lacks that file. Commit it, and name its path"
            elif flag in ADDRESS_OPTIONS and (reason := why_unreachable(value, self.allowed)):
                self.ignored[f"{flag} {shown(value)}"] = reason
            elif flag not in ("--requirement", "--no-build-isolation"):
                usable.append((flag, name))
        return usable

    def take_rustup_command(self, line: str) -> None:
        self.packages.append("rust")
        if (found := _RUST_TOOLCHAIN.search(line)) and not found[1].startswith(("stable", "none")):
            advice = (
                'conda-forge\'s stable Rust is used. To choose its version, write packages = "rust=1.85" in a recipe'
            )
            self.ignored[f"the Rust toolchain {found[1][:40]}"] = advice

    def take_system_arguments(self, installer: str, words: list[str]) -> None:
        """Record the arguments of yum, apt or one of their like."""
        given = [word for word in words if not word.startswith("-")]
        verb = next((place for place, word in enumerate(given) if word in _INSTALL_VERBS), len(given))
        if installer != "apk" and (other := next((word for word in given[:verb] if word in _OTHER_VERBS), None)):
            self.ignored[f"{installer} {other}"] = "only installs are followed. Name what the build needs in `packages`"
        self._has_other_installer |= installer != "apk" and verb < len(given)
        for name in given[verb + 1 :]:
            provider = providers.of_system_package(name)
            is_library = provider is not None and not provider.is_tool and name.endswith(("-dev", "-devel"))
            if not is_library and is_in_the_image(re.sub(r"-dev(el)?$", "", name.lower())):
                continue
            if provider and not nvidia.is_package(provider.package):
                (self._for_alpine if installer == "apk" else self.packages).append(provider.package)
            elif installer != "apk":
                self.unknown_packages.append(name)


def _secret_values(options: list[str]) -> list[str]:
    return [option.partition("=")[2] for option in options if hide_credentials(option) != option]
