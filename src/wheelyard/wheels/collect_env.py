"""Reads the output of `python -m torch.utils.collect_env`, also as it is quoted in mails and bug reports.

The output of `pip list`, `pip freeze` or `conda list` is read as such a report that has only its list of packages.
"""

import re
from dataclasses import dataclass, replace

from wheelyard.core.errors import InputError
from wheelyard.wheels.installed import VERSION, Installed

# A value ends at the next label too, since some chats and forms join the lines of what is pasted.
_LABEL = re.compile(
    r"\b(PyTorch version|(?:CUDA|ROCM) used to build PyTorch|OS|(?:GCC|Libc|Python|Nvidia driver|cuDNN) version"
    r"|Python platform|Is CUDA available|Is debug build) ?:",
    re.IGNORECASE,
)
# A name, a version and, in conda's list, the name of the build.
_PACKAGE = rf"([a-z][a-z0-9._-]{{0,80}})(?:==| \(?)({VERSION})(?: ([a-z0-9._]{{1,80}}))?"
_LISTED = re.compile(rf"\[(pip3?|conda)\] ?{_PACKAGE}", re.IGNORECASE)
_PLAINLY_LISTED = re.compile(rf"^[ >]{{0,20}}(){_PACKAGE}(?: \S{{1,300}})? ?$", re.IGNORECASE | re.MULTILINE)
_MARKUP = re.compile(r"[*`\\\u200b\ufeff]|<[^<>\n]{1,80}>|\x1b\[[0-9;]{0,20}m")
# At the end of a text that may have been cut short, 2.1 could be the start of 2.11.0.
_UNFINISHED_VERSION = re.compile(r"(?<=[ =:])[0-9]{1,4}(\.[0-9]{1,3})?$")
_ARCHITECTURE = re.compile(r"x86_64|amd64|aarch64|arm64|armv[67]l|i[3-6]86|ppc64le|s390x|riscv64|loongarch64")
# Python 3.8 and older report a glibc below 2.17 on any system: the oldest that their own program needs.
_GLIBC = re.compile(r"glibc-?(2\.(?:1[7-9]|[2-9][0-9]))")
_LONGEST_VALUE = 300


@dataclass(frozen=True)
class Report:
    """Its texts are as a user would type them, and empty where the report does not tell."""

    python: str = ""
    system: str = ""
    # For a report that does not tell its glibc: the name of its Linux distribution.
    system_name: str = ""
    driver: str = ""
    installed: tuple[Installed, ...] = ()


def read_report(pasted: str) -> Report | None:
    """Return None if the text is no such report."""
    text = re.sub(r"[^\S\n]+", " ", _MARKUP.sub("", re.sub(r"\r|<br ?/?>", "\n", pasted))).rstrip(" \n.…>~")
    values = _values_in(text)
    if not (installed := _installed_in(text, values)) and not values.keys() & {"pytorch version", "python version"}:
        return None
    in_condas_list = next((str(each.version) for each in installed if each.name == "python"), "")
    python = _start(r"[23]\.[0-9]{1,2}(\.[0-9]{1,3})?", values.get("python version", in_condas_list))
    system, system_name = _system_in(values)
    return Report(
        python=python + "t" * ("free-threading" in values.get("python version", "")),
        system=system,
        system_name=system_name,
        driver=_start(r"[0-9]{3}(\.[0-9]{1,3}){0,2}", values.get("nvidia driver version", "")),
        installed=installed,
    )


def _values_in(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    parts = _LABEL.split(text)
    if len(parts) > 1 and parts[-2].lower() in ("pytorch version", "python version"):
        parts[-1] = _UNFINISHED_VERSION.sub("", parts[-1])
    for label, rest in zip(parts[1::2], parts[2::2], strict=True):
        value = rest[:_LONGEST_VALUE].partition("\n")[0].strip().lower()
        earlier = values.setdefault(label.lower(), value)
        versions = {_start(r"[0-9]+\.[0-9]+", each) for each in (earlier, value)} - {""}
        if label.lower() in ("pytorch version", "python version", "cuda used to build pytorch") and len(versions) > 1:
            raise InputError(
                "bad-machine",
                f"The pasted text gives the {label} twice, as {earlier[:40]!r} and as {value[:40]!r}.",
                "Paste the report of one environment only.",
            )
        values[label.lower()] = max(earlier, value, key=lambda each: bool(_start(VERSION, each)))
    return values


def _start(pattern: str, value: str) -> str:
    """What a value starts with. "None", "N/A", "No CUDA" and "Could not collect" give nothing."""
    return found[0] if (found := re.match(pattern, value)) else ""


def _system_in(values: dict[str, str]) -> tuple[str, str]:
    name, platform, python = (values.get(label, "") for label in ("os", "python platform", "python version"))
    # On Windows, only Python's own line tells its architecture. A kernel's name may hold one too, before the real one.
    found = _ARCHITECTURE.findall(f"{name} {python} {platform}")
    architecture = "i686" if "32-bit runtime" in python and not found else "".join(found[-1:])
    glibc = _GLIBC.search(f"{values.get('libc version', '')} {platform}")
    if system := f"glibc {glibc[1]}" if glibc else _start("windows|macos|darwin", platform):
        return f"{system} {architecture}".strip(), ""
    return "", "" if name.startswith(("could not collect", "n/a")) else f"{name} {architecture}".strip()


def _installed_in(text: str, values: dict[str, str]) -> tuple[Installed, ...]:
    listed = _LISTED.findall(_UNFINISHED_VERSION.sub("", text)) or ([] if values else _PLAINLY_LISTED.findall(text))
    found: dict[str, Installed] = {}
    # pip's list comes last and so wins: conda's may be that of another environment.
    for _, name, version, build in sorted(listed, key=lambda line: line[0].lower() != "conda"):
        each = Installed.of(name, version, build)
        if each and not (each.name in found and found[each.name].version == each.version):
            found[each.name] = each
    torch = Installed.of("torch", _start(VERSION, values.get("pytorch version", ""))) or found.get("torch")
    found.pop("torch", None)
    if torch is None:
        return tuple(found.values())
    # This is the CUDA that extensions must match. "CUDA runtime version" is only that of the nvcc on the PATH.
    built_with = values.get("cuda used to build pytorch", "")
    if (cuda := _start(r"[0-9]{1,2}\.[0-9]", built_with)) or built_with.startswith(("none", "n/a")):
        torch = replace(torch, cuda=cuda or None, without_cuda=not cuda)
    return torch, *found.values()
