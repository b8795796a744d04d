"""Parses pip's syntax: a line of a requirements file, an entry of `requires`, or the arguments of `pip install`."""

import getopt
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from wheelyard.core.addresses import SDIST_SUFFIXES, hide_credentials
from wheelyard.core.requirements import read_requirement

# An option in its long form, and its value or "".
Option = tuple[str, str]

FILE_OPTIONS = ("--requirement", "--constraint")
ADDRESS_OPTIONS = ("--index-url", "--extra-index-url", "--index", "--find-links")

# As getopt writes them: `=` marks one that takes a value.
_HONOURED = """requirement= constraint= index-url= extra-index-url= index= find-links= no-index pre only-binary=
no-binary= prefer-binary no-deps hash= no-build-isolation"""
# These change how pip works, and not what it installs into a new environment.
_WITHOUT_EFFECT = """upgrade quiet verbose user system force-reinstall reinstall ignore-installed no-cache no-cache-dir
no-input disable-pip-version-check break-system-packages no-warn-script-location no-warn-conflicts compile no-compile
use-pep517 require-hashes no-color no-progress upgrade-strategy= progress-bar= retries= timeout= default-timeout=
trusted-host= root-user-action= cache-dir= use-feature="""
_NOT_HONOURED = """config-settings= global-option= install-option= build-constraint= all-releases= only-final=
uploaded-prior-to= exclude-newer= index-strategy= prerelease= resolution= ignore-requires-python no-use-pep517
use-deprecated= proxy= cert= client-cert="""
_SPELLINGS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
    "-U": "--upgrade",
    "-I": "--ignore-installed",
    "-q": "--quiet",
    "-v": "--verbose",
    "--default-index": "--index-url",
    "--no-dependencies": "--no-deps",
}
_LONG_OPTIONS = f"{_HONOURED} {_WITHOUT_EFFECT} {_NOT_HONOURED} editable= default-index= no-dependencies".split()
_URL = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
_ARCHIVE = re.compile(rf"[^@;]*(?:{'|'.join(map(re.escape, ('.whl', *SDIST_SUFFIXES)))})(?:\[.*\])?")
_PATH = re.compile(r"[./~\\{]|file:(?!///)|[\w.:-]+[/\\]")
_VALUE = r"""[^-\s'"=]\S*"""
_FILE_VALUE = rf"{_VALUE}(?: +{_VALUE})*"
_MOST_SHOWN = 150


def _flags(names: str) -> frozenset[str]:
    return frozenset(f"--{name.removesuffix('=')}" for name in names.split())


HONOURED_OPTIONS, OPTIONS_WITHOUT_EFFECT = _flags(_HONOURED), _flags(_WITHOUT_EFFECT)
OPTIONS_WITH_VALUE = _flags(" ".join(name for name in _LONG_OPTIONS if name.endswith("=")))


@dataclass
class PipLine:
    # In PEP 508 form.
    requirements: list[str] = field(default_factory=list)
    # The folders and files that it installs.
    paths: list[str] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    # The flags of the options that would change the result, and that Wheelyard cannot follow.
    ignored: list[str] = field(default_factory=list)


def parse_line(text: str) -> PipLine:
    """Raise ValueError if the line is not valid. A requirement or a path may hold spaces with no quotes around it."""
    words = []
    for part in re.split(r"(?<=\s)(?=-)", text.strip()):
        found = re.fullmatch(r"(--[\w-]+|-\w)(?:\s*=|\s)\s*(\S.*)", part.strip(), re.DOTALL)
        if found is None:
            words.append(part.strip())
        elif _SPELLINGS.get(found[1], found[1]) in OPTIONS_WITH_VALUE - {*FILE_OPTIONS, "--editable"}:
            words += [found[1], *map(_unquoted, found[2].split(maxsplit=1))]
        else:
            words += [found[1], _unquoted(found[2])]
    return parse_arguments(words)


def parse_arguments(words: list[str]) -> PipLine:
    """Raise ValueError for an unknown option, or a word that is no requirement."""
    try:
        given, named = getopt.gnu_getopt(words, "r:c:e:i:f:C:UIqv", _LONG_OPTIONS)
    except getopt.GetoptError as error:
        raise ValueError(shown(error.msg)) from None
    line = PipLine()
    for spelled, value in given:
        flag = _SPELLINGS.get(spelled, spelled)
        if flag == "--editable":
            named.append(value if _URL.search(value) or _PATH.match(value) else f"./{value}")
        elif (flag, value) == ("--prerelease", "allow"):
            line.options.append(("--pre", ""))
        elif flag in HONOURED_OPTIONS:
            line.options.append((flag, _checked(flag, value.strip())))
        elif flag not in OPTIONS_WITHOUT_EFFECT:
            line.ignored.append(flag)
    for text in named:
        if not _URL.match(text) and (_PATH.match(text) or _ARCHIVE.fullmatch(text)):
            line.paths.append(text)
        else:
            line.requirements.append(named_requirement(text))
    return line


def render_line(requirement: str, options: Iterable[Option]) -> str:
    short = {"--requirement": "-r", "--constraint": "-c"}
    words = (word for flag, value in options for word in (short.get(flag, flag), value))
    return " ".join(filter(None, [requirement, *words]))


def named_requirement(text: str) -> str:
    """Return a valid requirement. A bare URL gets the name in its `#egg=`, or in its file's name."""
    text = text.strip()
    try:
        named = f"{_name_in(text)} @ {text}" if _URL.match(text) else text
        urlsplit(read_requirement(named).url or "")
    except ValueError as error:
        raise ValueError(f"{shown(text)!r} is not one requirement: {shown(str(error))}") from None
    return named


def shown(text: str) -> str:
    return hide_credentials(text)[:_MOST_SHOWN]


def _name_in(text: str) -> str:
    url = urlsplit(text.split()[0])
    if egg := parse_qs(url.fragment).get("egg"):
        return re.split(r"[=<>~!]", egg[0])[0]
    filename = unquote(url.path).rpartition("/")[2]
    for parse in (parse_wheel_filename, parse_sdist_filename):
        with suppress(ValueError):
            return parse(filename)[0]
    raise ValueError("the URL does not name its package; write NAME @ URL")


def _checked(flag: str, value: str) -> str:
    if flag == "--index":
        value = re.sub(r"^[\w.-]+=(?=\w+://)", "", value)  # uv lets an index have a name
    if flag in OPTIONS_WITH_VALUE and not re.fullmatch(_FILE_VALUE if flag in FILE_OPTIONS else _VALUE, value):
        raise ValueError(f"{flag} needs one value after it")
    if flag == "--hash" and not re.fullmatch(r"sha256:[0-9a-f]{64}|sha(384|512):[0-9a-f]+", value := value.lower()):
        raise ValueError(f"{shown(value)!r} is not a hash; write --hash=sha256: and 64 hex digits")
    return value.replace("\\", "/") if flag in FILE_OPTIONS else value


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(r"""(["']).*\1""", value) else value
