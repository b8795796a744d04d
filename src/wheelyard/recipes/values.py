"""The types of recipe values. Each accepts any spelling that is unambiguous."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from wheelyard.core.addresses import hide_credentials, host_of, local_path_of
from wheelyard.core.errors import InputError
from wheelyard.core.frameworks import Framework
from wheelyard.core.hosts import parse_host
from wheelyard.core.limits import LARGEST_RECIPE
from wheelyard.core.requirements import read_requirement
from wheelyard.core.targets import ANY_PLATFORM, cuda_version_in, parse_platform, parse_python
from wheelyard.core.toolchains import GCCS, GLIBCS, USUAL_CUDAS
from wheelyard.recipes.pip_lines import FILE_OPTIONS, parse_line, render_line, shown

T = TypeVar("T")

_TEXT = {"type": "string"}
_TEXT_OR_NUMBER = {"type": ["string", "number"]}
# No channel, URL or file: a package comes from the configured channel only.
_CONDA_SPEC = re.compile(r"[a-z0-9_][a-z0-9_.+-]*(\s*[=<>!~][\w.*+,|=<>!~ ]+|\s+[0-9][\w.*+,|=<>!~ ]*)?", re.ASCII)
_ARCHITECTURE = re.compile(r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9][af]?)(?:-real)?(\+ptx)?")


def one_or_many(item: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [item, {"type": "array", "items": item}]})


def _text(value: object) -> str:
    """Accept a string or an integer. TOML floats already arrive as text, so 3.10 stays 3.10."""
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        raise ValueError("write one string, in quotes")
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character")
    return value


def _scalar(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else _text(value)


def _define(value: object) -> str:
    if isinstance(value, list):
        return ";".join(map(_define, value))
    return ("ON" if value else "OFF") if isinstance(value, bool) else _text(value)


def _setting(value: object) -> str | list[str]:
    return list(map(_scalar, value)) if isinstance(value, list) else _scalar(value)


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{hide_credentials(text)[:80]!r} is not {advice}")
        return text

    return AfterValidator(check)


def inner_path(text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("the path must be relative, and stay inside the project")
    return str(path)


def _new_path(text: str) -> str:
    if text == "." or ".git" in text.lower().split("/"):
        raise ValueError("name a file or folder below the top folder, and outside .git")
    return text


def requirement(text: str) -> str:
    """Accept one line of a requirements file: a requirement, pip's options, or both."""
    with suppress(ValueError):
        read_requirement(text := text.strip())
        return text
    line = parse_line(text)
    if line.paths:
        raise ValueError(f"{shown(line.paths[0])!r} is a path; write a name, NAME @ URL, or -r and a file's path")
    if line.ignored:
        raise ValueError(f"Wheelyard does not have pip's option {line.ignored[0]}")
    if len(line.requirements) > 1 or not (line.requirements or line.options):
        raise ValueError(f"{shown(text)!r} is not one requirement")
    for flag, value in line.options:
        if flag in FILE_OPTIONS:
            inner_path(value)
    return render_line("".join(line.requirements), line.options)


def _conda_spec(text: str) -> str:
    if not _CONDA_SPEC.fullmatch(text := text.strip().lower()):
        raise ValueError(f'{text[:80]!r} is not one conda-forge package; write a list, as in ["swig", "cmake<4"]')
    return text


def split_flags(value: object) -> object:
    if isinstance(value, str) and len(value) > LARGEST_RECIPE:  # as in a lock or pyproject.toml; shlex is quadratic
        raise ValueError(f"the flags are longer than {LARGEST_RECIPE >> 10} KiB")
    return shlex.split(value) if isinstance(value, str) else value


def _portable_flag(flag: str) -> str:
    if re.fullmatch(r"-m?(arch|tune|cpu)=native", flag):
        raise ValueError(f"{flag} would tie the wheel to one builder; name a level, as in -march=x86-64-v3")
    return flag


def _patch(text: str) -> str:
    return text if "\n" in text else inner_path(text)


def _gcc(text: str) -> str:
    if (major := re.sub(r"^gcc[ -]?", "", text.strip().lower())) not in GCCS:
        raise ValueError(f"there is no GCC {text[:20]!r}; choose a major version: {', '.join(GCCS)}")
    return major


def _glibc(text: str) -> str:
    level = text.strip().lower().replace("manylinux2014", "2.17").removeprefix("manylinux_").replace("_", ".")
    if level not in GLIBCS:
        raise ValueError(f"there is no image with glibc {text[:20]!r}; choose {' or '.join(GLIBCS)}")
    return level


def _cuda(text: str) -> str:
    if (version := cuda_version_in(text)) is None:
        raise ValueError(f"{text[:20]!r} is not a CUDA version; write it as in {' or '.join(USUAL_CUDAS.values())}")
    return version


@contextmanager
def as_value_error() -> Iterator[None]:
    """Report a parser's refusal in the way that lets it get a line number."""
    try:
        yield
    except InputError as error:
        raise ValueError(f"{error.message} {error.hint}".rstrip(".")) from None


def _framework(text: str) -> str:
    with as_value_error():
        return str(Framework.parse(text))


def _architectures(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    names = []
    for word in re.findall(r"[^\s,;]+", " ".join(map(_text, items))):
        if not (found := _ARCHITECTURE.fullmatch(word.lower())):
            raise ValueError(f'{word[:20]!r} is not a GPU architecture; list them, as in ["80", "90+PTX"]')
        names.append(found[1] + found[2] + (found[3] or "").upper())
    return list(dict.fromkeys(names))


def _python_selector(text: str) -> str:
    try:
        return str(SpecifierSet(text)) if text.lstrip()[:1] in tuple("<>=!~") else parse_python(text)
    except (InvalidSpecifier, InputError):
        raise ValueError(f'{text[:40]!r} is neither a supported Python nor a range such as "<3.8"') from None


def _platform(text: str) -> str:
    try:
        return parse_platform(text)
    except InputError:
        raise ValueError(f"{text[:40]!r} is not a supported platform; choose {ANY_PLATFORM}") from None


def _url(text: str) -> str:
    if hide_credentials(text) != text:
        raise ValueError("the URL holds credentials, which every reader of the lock would see")
    if not ((text.startswith(("http://", "https://")) and host_of(text)) or local_path_of(text)):
        raise ValueError(f"{text[:80]!r} is not an http or https URL")
    return text


Text = Annotated[str, BeforeValidator(_text)]
Many = Annotated[tuple[T, ...], BeforeValidator(as_list), one_or_many(_TEXT)]
Scalar = Annotated[str, BeforeValidator(_scalar), WithJsonSchema({"type": ["string", "number", "boolean"]})]
_ANY_BUT_A_TABLE = WithJsonSchema({"type": ["string", "number", "boolean", "array"]})
Define = Annotated[str, BeforeValidator(_define), _ANY_BUT_A_TABLE]
Setting = Annotated[str | list[str], BeforeValidator(_setting), _ANY_BUT_A_TABLE]
Script = Annotated[Text, _matching(r"(?s)\s*\S.*", "a command")]
InnerPath = Annotated[Text, AfterValidator(inner_path)]
NewPath = Annotated[InnerPath, AfterValidator(_new_path)]
VariableName = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name")]
DefineName = Annotated[str, _matching(r"\w[\w.+:-]*", "a CMake variable's name; leave out the -D")]
Name = Annotated[Text, _matching(r"\w[\w.+/-]*", "a name")]
FindingCode = Annotated[Name, AfterValidator(lambda code: code.lower().replace("_", "-"))]
FileName = Annotated[Text, _matching(r"(?!.*\.\.)\w[\w.+/-]{0,200}", "a plain name")]
LibraryPattern = Annotated[Text, _matching(r"[\w*][\w.+*?\[\]-]*", "a library's name, as in libfoo.so.1 or libfoo*")]
ImageName = Annotated[Text, _matching(r"[a-z0-9][\w.:/@-]{0,400}", "an image's name")]
Sha256 = Annotated[Text, AfterValidator(str.lower), _matching(r"[0-9a-f]{64}", "a SHA-256, which has 64 hex digits")]
RequirementText = Annotated[Text, AfterValidator(requirement)]
CondaSpec = Annotated[Text, AfterValidator(_conda_spec)]
Flags = Annotated[
    tuple[Annotated[Text, AfterValidator(_portable_flag)], ...], BeforeValidator(split_flags), one_or_many(_TEXT)
]
Patch = Annotated[Text, AfterValidator(_patch)]
Host = Annotated[Text, AfterValidator(parse_host)]
Url = Annotated[Text, AfterValidator(_url)]
Gcc = Annotated[Text, AfterValidator(_gcc), WithJsonSchema({"enum": [*GCCS, *map(int, GCCS)]})]
Glibc = Annotated[Text, AfterValidator(_glibc), WithJsonSchema({"enum": [*GLIBCS, *map(float, GLIBCS)]})]
CudaVersion = Annotated[Text, AfterValidator(_cuda), WithJsonSchema(_TEXT_OR_NUMBER)]
Architectures = Annotated[tuple[str, ...], BeforeValidator(_architectures), one_or_many(_TEXT_OR_NUMBER)]
FrameworkText = Annotated[Text, AfterValidator(_framework)]
PythonSelector = Annotated[Text, AfterValidator(_python_selector)]
Platform = Annotated[Text, AfterValidator(_platform)]
