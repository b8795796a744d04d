"""Follows a statement into the scripts that it calls, to find what it installs and why it could not run here."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from wheelyard.workers.cibuildwheel.installs import SYSTEM_INSTALLERS, Installs, requirement_files
from wheelyard.workers.cibuildwheel.shell import Command, Statement, statements, substitutions, unquoted
from wheelyard.workers.cibuildwheel.source_files import PROJECT, SourceFiles, in_project, located

MAY_NOT_DOWNLOAD = "no download is allowed"

_DEEPEST_CALL = 6
_MOST_FILES = 40
_LONGEST_VALUE = 500
_MOST_EXPANSIONS = 2000

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?[-=]([^{}]*))?\})")
_WRAPPERS = {"sudo", "env", "exec", "nohup", "export", "local", "readonly"}
_SHELLS = {"bash", "sh", "source", "."}
_PYTHON = re.compile(r"python[0-9.]*")
_PIP_PROGRAM = r"(?:python[0-9.]* (?:-[IsEu]+ )*-[IsEu]*m ?|uv )?pip[0-9.]* (?:-\S+ )*"
_PIP, _PIP_CONFIG = re.compile(rf"{_PIP_PROGRAM}install\b"), re.compile(rf"{_PIP_PROGRAM}config (?:-\S+ )*set\b")
_RUSTUP = re.compile(r"(?:curl|wget) .*rustup|(?:(?:ba)?sh )?\S*rustup\S*(?: |$)|(?:source|\.) \S*cargo\S*/env$", re.I)
_DOWNLOAD = re.compile(
    r"(curl|wget|aria2c)(?= (?!--version))|git (?:-C \S+ )?(?:clone|fetch|pull|submodule)\b|(?:pip3?|gh \w+) download"
    r"|(?:conda|mamba|micromamba|vcpkg|conan|brew|choco|pipx|cargo|go|npm|yarn|gem|uv tool) (?:install|create|ci|get)\b"
)
_PYTHON_DOWNLOAD = re.compile(r"""url(?:retrieve|open)\(|requests\.get\(|["'](?:curl|wget)[ "']|git["', ]+clone""")
_NEEDS_ROOT = {"su", "ldconfig", "useradd", "adduser", "rpm", "dpkg", "alternatives", "update-alternatives", "service"}
_NEEDS_ROOT |= {"systemctl", "yum-config-manager", "add-apt-repository", "chown"}
_WRITES_LAST_ARGUMENT = {"cp", "mv", "ln", "install", "mkdir", "rm", "touch", "tee", "chmod", "rsync"}
_READ_ONLY = re.compile(r"/(?:usr|opt|etc|lib|lib64|bin|root|host)(?:/|$)")
_INSTALL_TARGET = re.compile(r"(?:make|ninja|meson|cmake) (?:.* )?(?:--)?install(?:/strip)?(?: |$)")
_PREFIX = re.compile(r"(?i)(?:prefix(?::path)?|destdir)[= ](\S+)")
# These need nothing that an earlier command made, and make no file that a later one could run.
INERT = {"", ":", "true", "set", "echo", "printf", "uname", "pwd", "rm", "[", "[[", "test", "command", "umask"}
_MAKES_NO_FILE = INERT | {"cd", "pushd", "popd", "ls", "chmod", "which", "exit"}


@dataclass
class Examined:
    """What one statement would do."""

    obstacle: str | None = None
    # Later commands may need what it would have made.
    makes_files: bool = False
    programs: list[str] = field(default_factory=list)
    # Whether each of its own commands is an install, which Wheelyard does beforehand.
    installs: list[bool] = field(default_factory=list)
    # The programs with which it, or a script that it calls, installs.
    installers: set[str] = field(default_factory=set)
    runs_source_file: bool = False
    # The commands, and the text of Python scripts, in which to look for the names of libraries.
    texts: list[str] = field(default_factory=list)


class Examiner:
    """Examines one step's statements, in order."""

    def __init__(
        self,
        files: SourceFiles,
        variables: Mapping[str, str],
        installs: Installs,
        machine: str,
        *,
        may_have_new_files: bool,
        may_download: bool,
    ) -> None:
        self.machine = machine
        self._has_hosts = may_download
        # True after a test such as `[ -d third_party ]` of a path that the source has.
        self._has_found_a_file = False
        self.may_have_new_files = may_have_new_files
        self._files = files
        self._variables = dict(variables)
        self._given = variables
        # The variables in front of the current command.
        self._assigned: dict[str, str] = {}
        self._installs = installs
        self._folder: str | None = PROJECT
        self._prefix: str | None = None
        self._read: dict[str, str | None] = {}
        self._expansions = 0
        self._found = Examined()

    def examine(self, statement: Statement) -> Examined:
        found, before = Examined(), self.may_have_new_files
        self._found = found
        found.obstacle = self._commands(statement.commands, 0, is_optional=False, is_own=True)
        if found.obstacle:
            self.may_have_new_files = before
        return found

    def _script(self, text: str, depth: int, *, is_optional: bool) -> str | None:
        found = statements(text, self.machine) if depth < _DEEPEST_CALL else []
        commands = [command for each in found for command in each.commands]
        return self._commands(tuple(commands), depth + 1, is_optional=is_optional, is_own=False)

    def _commands(self, commands: tuple[Command, ...], depth: int, *, is_optional: bool, is_own: bool) -> str | None:
        obstacles, follows_rustup = [], False
        for command in commands:
            optional = is_optional or command.is_optional
            for inner in (script for word in command.words for script in substitutions(word)):
                obstacles.append(self._script(inner, depth, is_optional=True))
            words, as_root = self._words_of(command)
            line = " ".join([posixpath.basename(words[0]), *words[1:]]) if words else ""
            is_piped_shell = follows_rustup and line.partition(" ")[0] in _SHELLS
            if is_piped_shell:
                self._installs.take_rustup_command(line)
            follows_rustup = _RUSTUP.match(line) is not None
            is_install = is_piped_shell or self._take_install(words, line, is_own=is_own, is_optional=optional)
            if is_own:
                self._found.installs.append(is_install)
                self._found.programs.append("true" if is_install else line.partition(" ")[0])
            if is_install:
                self._found.installers |= {line.partition(" ")[0], *(["sudo"] if as_root else [])}
            else:
                obstacles.append("runs sudo, and a build is not root" if as_root else None)
                obstacles.append(self._write_obstacle(words, line, command))
                obstacles.append(self._run_obstacle(words, line, depth, is_optional=optional) if words else None)
                self.may_have_new_files |= any(not path.startswith(("/dev/", "1", "2")) for path in command.writes)
        return next(filter(None, obstacles), None)

    def _words_of(self, command: Command) -> tuple[list[str], bool]:
        """Return the program and its arguments, with known variables filled in, and whether sudo runs it."""
        words: list[str] = []
        wrappers, assigned, remaining = [], {}, iter(command.words)
        for raw in remaining:
            word = self._expanded(raw)
            if words:
                words += word.split() if raw.startswith("$") and "$(" not in raw else [word]
            elif assignment := _ASSIGNMENT.fullmatch(word):
                assigned[assignment[1]] = assignment[2]
            elif word in _WRAPPERS:
                wrappers.append(word)
            elif wrappers and word == "-u":
                next(remaining, None)
            elif not (wrappers and word.startswith("-")):
                words.append(word)
        self._assigned = assigned
        if not words:
            self._variables |= assigned
        self._found.texts.append(" ".join([*(f"{name}={value}" for name, value in assigned.items()), *words]))
        return words, "sudo" in wrappers

    def _expanded(self, raw: str) -> str:
        def value(found: re.Match[str]) -> str:
            self._expansions += 1
            known = self._variables.get(found[1] or found[2], "")[:_LONGEST_VALUE]
            return known if known and self._expansions < _MOST_EXPANSIONS else found[3] or found[0]

        word = unquoted(raw)
        return word if raw.startswith("'") else _VARIABLE.sub(value, word)

    def _take_install(self, words: list[str], line: str, *, is_own: bool, is_optional: bool) -> bool:
        program = line.partition(" ")[0]
        if program in SYSTEM_INSTALLERS:
            self._installs.take_system_arguments(program, words[1:])
        elif _RUSTUP.match(line):
            self._installs.take_rustup_command(line)
            return program not in _SHELLS or is_own  # no stand-in can replace `source`
        elif _PIP.match(line) and "install" in words:
            arguments = words[words.index("install") + 1 :]
            if program == "uv":  # it takes a project from the first index that has it
                arguments = [re.sub(r"^--extra-index-url\b", "--index", word) for word in arguments]
            variables = self._variables | self._assigned
            own = {name: value for name, value in variables.items() if self._given.get(name) != value}
            return self._installs.take_pip_arguments(arguments, self._source_file, own, replaces=not is_optional)
        else:
            if _PIP_CONFIG.match(line):
                self._installs.ignored["pip config"] = "set PIP_EXTRA_INDEX_URL or its like in `environment` instead"
            return False
        return True

    def _write_obstacle(self, words: list[str], line: str, command: Command) -> str | None:
        program = line.partition(" ")[0]
        if prefix := _PREFIX.search(line):
            self._prefix = prefix[1]
        targets = [self._expanded(word) for word in command.writes]
        targets += words[-1:] if program in _WRITES_LAST_ARGUMENT or line.startswith("sed -i") else []
        if _INSTALL_TARGET.match(line):
            targets.append(self._prefix or "/usr/local")
            self._found.makes_files = True
        if program in _NEEDS_ROOT and not command.is_optional:
            return f"runs {program}, and a build is not root"
        return next((f"writes to {path[:80]}, which is read-only" for path in targets if _READ_ONLY.match(path)), None)

    def _run_obstacle(self, words: list[str], line: str, depth: int, *, is_optional: bool) -> str | None:
        program = line.partition(" ")[0]
        arguments = [word for word in words[1:] if not word.startswith("-")]
        is_shell, is_python = program in _SHELLS, _PYTHON.fullmatch(program) is not None
        flags = " ".join(words[1 : words.index(arguments[0], 1)]) if arguments else ""
        is_inline = re.search(r"(?:^| )-[A-Za-z]*[cm]\b|(?:^| )-m|-[XW]$|-o$", flags) is not None
        script = arguments[0] if (is_shell or is_python) and arguments and not is_inline else None
        script = words[0] if "/" in words[0] and not (is_shell or is_python) else script
        needed = [script] if script else []
        needed += arguments[:1] if program in ("cd", "pushd", "cp") else []
        needed += requirement_files(words) if _PIP.match(line) else []
        lacking = None if is_optional else next(filter(None, map(self._lacking, needed)), None)
        if program in ("cd", "pushd", "popd"):
            self._folder = located(arguments[0], self._folder) if arguments else None

        if program in ("[", "[[", "test"):
            tested = (word for flag, word in pairwise(words) if flag in ("-d", "-e", "-f", "-s"))
            self._has_found_a_file = any(map(self._source_file, tested))

        if lacking:
            obstacle: str | None = f"needs {lacking[:200]}, which this source lacks"
        elif (found := _DOWNLOAD.match(line) or _PIP.match(line)) and not self._may_download(line, is_optional):
            obstacle = f"runs {found[0][:40]}, and {MAY_NOT_DOWNLOAD}"
        elif is_shell and is_inline:
            return self._script(arguments[0], depth, is_optional=is_optional)
        else:
            name = self._source_file(script) if script else None
            obstacle = self._file_obstacle(name, depth, is_python=is_python, is_optional=is_optional) if name else None
        self._found.makes_files |= obstacle is not None and not line.startswith("git submodule")
        self.may_have_new_files |= program not in _MAKES_NO_FILE
        return obstacle

    def _may_download(self, line: str, is_optional: bool) -> bool:
        """Say whether a command that could download is harmless: it is allowed to, or will have nothing to fetch."""
        has_submodules = line.startswith("git submodule") and self._files.has(".git")
        return self._has_hosts or has_submodules or (is_optional and self._has_found_a_file)

    def _file_obstacle(self, name: str, depth: int, *, is_python: bool, is_optional: bool) -> str | None:
        self._found.runs_source_file = True
        if name not in self._read and len(self._read) < _MOST_FILES:
            self._read[name] = None
            text, folder = self._files.text(name), self._folder
            if is_python or name.endswith(".py") or re.match(r"#!.*python", text):
                # A setup.py has many commands, and the one that downloads is seldom the one that is called.
                if not self._has_hosts and posixpath.basename(name) != "setup.py" and _PYTHON_DOWNLOAD.search(text):
                    self._read[name] = f"runs {name}, which downloads, and {MAY_NOT_DOWNLOAD}"
                    self._found.texts.append(text)
            elif posixpath.basename(name) != "configure" and "\0" not in text:
                obstacle = self._script(text, depth, is_optional=is_optional)
                self._read[name] = obstacle and f"calls {name}, which {obstacle}"
            self._folder = folder
        return self._read.get(name)

    def _source_file(self, word: str) -> str | None:
        """Find the file of the source that a word names. A variable at its start is taken for the project's folder."""
        rest = re.sub(r"^\$(?:\w+|\{[^/]*\}|\([^/]*\))/", "", word)
        names = (in_project(located(path, folder)) for path in (word, rest) for folder in (self._folder, PROJECT))
        return next((name for name in names if name and self._files.has(name)), None)

    def _lacking(self, word: str) -> str | None:
        if self.may_have_new_files or self._source_file(word):
            return None
        return in_project(located(word, self._folder))
