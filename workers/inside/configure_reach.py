"""Judges whether a configure run may have used an input that opens no file: the clock, a file's size or the epoch.

The evidence is CMake's trace or Meson's log, and the text of the project's files that the run read.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import groupby
from pathlib import PurePosixPath


class Reach(IntEnum):
    FILES = 0
    # The result holds only for the same SOURCE_DATE_EPOCH.
    EPOCH = 1
    # The result cannot be reused.
    UNKNOWN = 2


# Programs whose output follows from their arguments and the files that they open.
_PLAIN_PROGRAM = re.compile(
    r"cat|grep|sed|head|tail|tr|cut|sort|echo|true|basename|dirname|readlink|realpath|which|uname|nproc|getconf|ldd"
    r"|(.*-)?(pkg-config|cc|c\+\+|gcc|g\+\+|clang|clang\+\+|gfortran|nvcc|ld|nm|objdump|readelf)"
)
_GIT_QUERIES = {"describe", "rev-parse", "rev-list", "log", "show", "status", "diff", "symbolic-ref", "name-rev"}
_PLAIN_CMAKE_TOOL = re.compile(r"copy\w*|make_directory|create_symlink|echo|touch|rm|remove\w*|cat")
_PYTHON = re.compile(r"python[0-9.]*t?")
_PLAIN_MODULES = {
    *("__future__", "argparse", "collections", "distutils", "glob", "importlib", "io", "itertools", "json", "math"),
    *("os", "pathlib", "platform", "re", "site", "string", "struct", "sys", "sysconfig", "textwrap", "typing"),
}
_IMPORT = re.compile(r"\bfrom\s+([\w.]+)\s+import\b|\bimport\s+([\w., ]+)")
_PYTHON_LOOKS_AROUND = re.compile(
    r"\b(time|datetime|[lf]?stat|getsize|get[acm]time|subprocess|os\.system|popen|spawn\w*|u?random|uuid|ctypes)\b"
)
_C_LOOKS_AROUND = re.compile(
    r"\b(time|[lf]?stat|gettimeofday|clock_gettime|getenv|system|popen)\s*\(|<(chrono|filesystem|random)>"
)
_DATE_MACRO = re.compile(r"__(DATE|TIME|TIMESTAMP)__")

# CMake's own modules only ask the toolchain, except those that run commands which the project gives them.
_CMAKE_MODULE = re.compile(r"/(opt|usr|env)/.*/share/cmake[-0-9.]*/Modules/(?!FetchContent|ExternalProject)")
_JUDGED_COMMAND = re.compile(r'"cmd":"(?i:execute_process|exec_program|try_run|file|string)"')
_UNSTABLE_ARGUMENTS = {
    "string": {"TIMESTAMP", "RANDOM"},
    "file": {"TIMESTAMP", "SIZE", "DOWNLOAD", "UPLOAD", "ARCHIVE_CREATE"},
}
_UNSTABLE_WORDS = {"IS_NEWER_THAN", "AVAILABLE_VIRTUAL_MEMORY", "AVAILABLE_PHYSICAL_MEMORY"}
# Meson logs the flags with which it identifies a compiler in the same words.
_MESON_COMMAND = re.compile(r"^Running command: (?!-)(.*?)(?=\n--- stdout ---|\nRunning command: |\Z)", re.M | re.S)


def reach_of_cmake(trace: Iterable[str], texts: Mapping[str, str], epoch: str) -> Reach:
    """`trace` has the lines of an expanded JSON trace, and `texts` the project's files that the run read."""
    found, has_commands = {_reach_of_texts(texts)}, False
    for line in trace:
        has_commands = has_commands or '"cmd":"' in line
        if epoch in line:
            found.add(Reach.EPOCH)
        if _JUDGED_COMMAND.search(line) or any(word in line for word in _UNSTABLE_WORDS):
            found.update(_reach_of_cmake_command(json.loads(line), texts))
    return max(found) if has_commands else Reach.UNKNOWN


def reach_of_meson(log: str, texts: Mapping[str, str]) -> Reach:
    names = {PurePosixPath(path).name for path in texts}
    scripts = "\n".join(text for path, text in texts.items() if path.endswith("/meson.build"))
    commands = _MESON_COMMAND.findall(log)
    if (
        "CMakeLists.txt" in names  # a subproject, of which there is no trace
        or re.search(r"\.\s*(size|add_postconf_script)\s*\(", scripts)
        or ("run_command" in scripts and not commands)  # this Meson may log them in other words
        or (re.search(r"\.\s*run\s*\(", scripts) and any(map(_C_LOOKS_AROUND.search, texts.values())))
    ):
        return Reach.UNKNOWN
    return max([_reach_of_texts(texts), *(_reach_of_program(shlex.split(each), texts) for each in commands)])


def _reach_of_texts(texts: Mapping[str, str]) -> Reach:
    if any(map(_DATE_MACRO.search, texts.values())):
        return Reach.UNKNOWN
    return Reach.EPOCH if any("SOURCE_DATE_EPOCH" in text for text in texts.values()) else Reach.FILES


def _reach_of_cmake_command(traced: Mapping[str, str], texts: Mapping[str, str]) -> Iterator[Reach]:
    command = traced["cmd"].lower()
    words = [word for argument in traced["args"] for word in argument.split(";") if word]
    if _UNSTABLE_WORDS.intersection(words) or _UNSTABLE_ARGUMENTS.get(command, set()).intersection(words[:1]):
        yield Reach.UNKNOWN
    elif command == "try_run":
        yield Reach.UNKNOWN if any(map(_C_LOOKS_AROUND.search, texts.values())) else Reach.FILES
    elif command in ("execute_process", "exec_program") and not _CMAKE_MODULE.match(traced["file"]):
        groups = groupby(words[words.index("COMMAND") :] if "COMMAND" in words else words, "COMMAND".__eq__)
        yield from (_reach_of_program(list(group), texts) for is_keyword, group in groups if not is_keyword)


def _reach_of_program(command: Sequence[str], texts: Mapping[str, str]) -> Reach:
    program, *arguments = command
    name = PurePosixPath(program).name
    is_installed = program == name or program.startswith(("/usr/", "/bin/", "/opt/", "/env/", "/tmp/wheelyard/"))
    if _PYTHON.fullmatch(name) or (name.endswith(".py") and not is_installed):
        return _reach_of_python(command, texts)
    if not is_installed:
        return Reach.UNKNOWN
    if (
        _PLAIN_PROGRAM.fullmatch(name)
        or arguments[:1] == ["--version"]
        or (name == "git" and _GIT_QUERIES.intersection(arguments))  # in a repository, it opens .git
        or (name == "cmake" and arguments[:1] == ["-E"] and _PLAIN_CMAKE_TOOL.fullmatch("".join(arguments[1:2])))
    ):
        return Reach.FILES
    return Reach.EPOCH if program.startswith("/env/bin/") and name not in ("cmake", "ninja") else Reach.UNKNOWN


def _reach_of_python(command: Sequence[str], texts: Mapping[str, str]) -> Reach:
    named = {PurePosixPath(word).name for word in command}
    script = PurePosixPath(next((word for word in command[1:] if not word.startswith("-")), "")).name
    scripts = {
        path: text for path, text in texts.items() if path.endswith((".py", f"/{script}")) or text.startswith("#!")
    }
    code = "\n".join([*command[1:], *scripts.values()])
    if _PYTHON_LOOKS_AROUND.search(code):
        return Reach.UNKNOWN
    is_in_sight = "-c" in command or any(PurePosixPath(path).name in named for path in scripts)
    imported = (each.strip() for found in _IMPORT.findall(code) for each in "".join(found).split(","))
    modules = {re.split(r"[. ]", each)[0] for each in imported}
    is_plain = is_in_sight and modules <= _PLAIN_MODULES and not re.search(r"environ|getenv|__import__", code)
    return Reach.FILES if is_plain else Reach.EPOCH
