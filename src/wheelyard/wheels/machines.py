"""Turns a user's description of their machine into the wheel tags that it accepts, its CUDA and its frameworks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from packaging import tags
from pydantic import BaseModel, Field

from wheelyard.core.errors import InputError
from wheelyard.core.tags import interpreter_tags, manylinux_platforms
from wheelyard.core.targets import cuda_version_in
from wheelyard.core.toolchains import DEFAULT_GLIBC
from wheelyard.wheels.collect_env import Report, read_report
from wheelyard.wheels.installed import Installed, read_installed

# The glibc that each system ships.
SYSTEMS = {
    "Ubuntu 24.04": "2.39",
    "Ubuntu 22.04": "2.35",
    "Ubuntu 20.04": "2.31",
    "Ubuntu 18.04": "2.27",
    "Ubuntu 16.04": "2.23",
    "Debian 13": "2.41",
    "Debian 12": "2.36",
    "Debian 11": "2.31",
    "Debian 10": "2.28",
    "RHEL 10": "2.39",
    "RHEL 9": "2.34",
    "RHEL 8": "2.28",
    "RHEL 7": "2.17",
    "Amazon Linux 2023": "2.34",
    "Amazon Linux 2": "2.26",
}
OTHER_SYSTEMS = (
    *("Ubuntu 24.04 on Arm", "Amazon Linux 2023 on Graviton", "Docker on an Apple laptop"),
    *("Windows", "macOS", "Alpine Linux"),
)
# If none is named. It has the oldest glibc on which wheels of the default build work.
ASSUMED_SYSTEM = f"glibc {DEFAULT_GLIBC}"

_RHEL_FAMILY = re.compile(r"centos(?: stream)?(?: linux)?|rocky(?: linux)?|alma ?linux|red hat(?: enterprise linux)?")
_FILLER = re.compile(r"\b(gnu/linux|release|server)\b")
_ARCHITECTURES = {
    "aarch64": r"aarch64|arm64|\barm\b",
    "armv7l": r"\barm(v[67]|hf|el)",
    "i686": r"\bi[3-6]86\b|\b32[ -]?bit",
    "ppc64le": r"ppc64|\bpower",
    "s390x": r"s390",
    "riscv64": r"risc-?v",
    "loongarch64": r"loong",
    "x86_64": r"x86[_-]64|\b(amd64|x64|intel)\b",
}
# Processors, and EC2's instance types such as c7g.large.
_ARM_SERVER = r"\b(graviton ?[0-9]?|grace|g[hb][23]00|altra|axion|cobalt|neoverse|[a-z]{1,2}[0-9]g[dne]{0,2}\.\w+)\b"
_MAC = r"\b(mac|macos|macosx|macbook|darwin|os x|apple)\b"
_LINUX_GUEST = r"\b(docker|podman|colima|orbstack|container|linux|ubuntu|debian)\b"
_SAYS_NO_SYSTEM = r"\b(an?|on|in|aws|ec2|nvidia|desktop|laptop|silicon|pro|air|m[1-9])\b|\W"
_TAG_LINE = re.compile(r"^[ \t]*((?:cp|py|pp|graalpy)[0-9]+-\w+-\w+)[ \t\r]*$", re.MULTILINE)
_LONGEST_REPORT = 256 << 10
_NO_CUDA = ("none", "no", "cpu", "n/a")
_Short = Annotated[str, Field(max_length=200)]


class MachineDescription(BaseModel, extra="forbid"):
    python: _Short = Field(default="", examples=["3.12"])
    system: _Short = Field(
        default="",
        description="An operating system's name or a glibc version, and the processor unless it is x86-64. "
        f"By default, Linux with {ASSUMED_SYSTEM}.",
        examples=["Ubuntu 22.04"],
    )
    driver: _Short = Field(default="", description="The NVIDIA driver's version, if any.", examples=["550.54"])
    pip_debug: str = Field(
        default="", description="The output of `pip debug --verbose`; replaces `python` and `system`."
    )
    cuda: _Short = Field(default="", description="The CUDA version that the frameworks were built with, or `none`.")
    frameworks: _Short | Annotated[list[_Short], Field(max_length=20)] = Field(
        default="", description="The installed versions, as in `torch==2.11.0, numpy==2.3.1`, or a list of them."
    )
    collect_env: str = Field(
        default="",
        max_length=_LONGEST_REPORT,
        description="The output of `python -m torch.utils.collect_env`, `pip list` or `conda list`. The other fields "
        "fill in what it lacks.",
    )


@dataclass(frozen=True)
class Machine:
    # From the most to the least preferred.
    tags: tuple[tags.Tag, ...]
    python: str
    driver: str | None
    # The CUDA version of its frameworks, if that is known.
    cuda: str | None
    # The user said that it has no CUDA.
    without_cuda: bool
    installed: Mapping[str, Installed]

    @property
    def platforms(self) -> list[str]:
        return list(dict.fromkeys(tag.platform for tag in self.tags))


def read_machine(described: MachineDescription) -> Machine:
    """What is pasted replaces what is typed. Either field for pasted text takes either kind."""
    pasted = f"{described.collect_env}\n{described.pip_debug}"
    report = read_report(pasted)
    has_tags = "Compatible tags" in pasted or _TAG_LINE.search(pasted)
    if pasted.strip() and not (report or has_tags):
        raise InputError(
            "bad-machine",
            "The pasted text names no Python version, no packages and no compatible tags.",
            "Paste all that `python -m torch.utils.collect_env` or `python -m pip debug --verbose` prints.",
        )
    report = report or Report()
    accepted, python = (
        _read_pip_debug(pasted)
        if has_tags
        else _read_interpreter(
            report.python or described.python, report.system or described.system.strip() or report.system_name
        )
    )
    typed = described.frameworks if isinstance(described.frameworks, str) else ", ".join(described.frameworks)
    installed = {each.name: each for each in (*read_installed(typed), *report.installed)}
    cuda = next((each.cuda for each in installed.values() if each.cuda), _read_cuda(described.cuda))
    without_cuda = not cuda and described.cuda.strip().lower() in _NO_CUDA
    return Machine(accepted, python, _read_driver(report.driver or described.driver), cuda, without_cuda, installed)


def _read_interpreter(python: str, system: str) -> tuple[tuple[tags.Tag, ...], str]:
    found = re.fullmatch(r"(?:c?python ?)?([23])\.([0-9]{1,2})(\.[0-9]{1,3})?(t)?", python.strip().lower())
    if found is None:
        message = f"{python!r} is not a Python version." if python.strip() else "No Python version is named."
        raise InputError("bad-machine", message, "Give it as `python --version` prints it.")
    version = (int(found[1]), int(found[2]))
    accepted = interpreter_tags(version, _read_system(system), free_threaded=bool(found[4]))
    return tuple(accepted), f"{found[1]}.{found[2]}{found[3] or ''}"


def _read_pip_debug(text: str) -> tuple[tuple[tags.Tag, ...], str]:
    accepted = tuple(tags.Tag(*line.split("-")) for line in _TAG_LINE.findall(text))
    if not accepted or "[First 10 tags shown" in text:
        raise InputError(
            "bad-machine",
            "The pasted text does not hold pip's whole list of compatible tags.",
            "Run `python -m pip debug --verbose`, with --verbose, and paste all that it prints.",
        )
    digits = re.sub(r"\D", "", accepted[0].interpreter)[:3]
    version = re.search(r"^sys\.version: ([0-9]\.[0-9]{1,2}\.[0-9]{1,3})", text, re.MULTILINE)
    return accepted, version[1] if version else f"{digits[0]}.{digits[1:] or 0}"


def _read_system(text: str) -> list[str]:
    text = text if text.strip() else ASSUMED_SYSTEM
    words = " ".join(_RHEL_FAMILY.sub("rhel", _FILLER.sub(" ", " ".join(text.lower().split()))).split())
    usual = "aarch64" if re.search(f"{_ARM_SERVER}|{_MAC}", words) else "x86_64"
    architecture = next((name for name, said in _ARCHITECTURES.items() if re.search(said, words)), usual)
    known = (glibc for name, glibc in SYSTEMS.items() if re.search(rf"{re.escape(name.lower())}(?![0-9])", words))
    stated = re.search(r"(?:^|libc[^0-9]*)(2\.[0-9]{1,2})\b|\) (2\.[0-9]{1,2})$", words)
    if glibc := (stated[1] or stated[2]) if stated else next(known, None):
        return manylinux_platforms(int(glibc.split(".")[1]), architecture)
    if "windows" in words:
        return [{"aarch64": "win_arm64", "i686": "win32"}.get(architecture, "win_amd64")]
    if re.search(r"alpine|musl", words):
        return [f"musllinux_1_2_{architecture}"]
    if re.search(_MAC, words) and not re.search(_LINUX_GUEST, words):
        return ["macosx_11_0_arm64", "macosx_10_9_x86_64"]
    machine = [*_ARCHITECTURES.values(), _ARM_SERVER, _MAC]
    if re.search("|".join(machine), words) and not re.sub(
        "|".join([*machine, _LINUX_GUEST, _SAYS_NO_SYSTEM]), "", words
    ):
        return _read_system(f"{ASSUMED_SYSTEM} {architecture}")
    raise InputError(
        "bad-machine",
        f"The system {text!r} is not one that Wheelyard knows.",
        "Give the glibc version that `ldd --version` prints, as in glibc 2.35, or paste `pip debug --verbose`.",
    )


def _read_cuda(text: str) -> str | None:
    if text.strip().lower() in ("", *_NO_CUDA):
        return None
    if version := cuda_version_in(re.sub(r"version:?|[\s+'\"]", "", text.lower())):
        return version
    raise InputError(
        "bad-machine",
        f"{text!r} is not a CUDA version.",
        "Give the one that your framework was built with, such as 12.8. For torch, that is `torch.version.cuda`.",
    )


def _read_driver(text: str) -> str | None:
    if text.strip().lower() in ("", *_NO_CUDA):
        return None
    found = re.search(r"(?<![0-9.])[0-9]{3}(\.[0-9]{1,3}){0,2}(?![0-9])", text)
    if found is None:
        raise InputError(
            "bad-machine",
            f"{text!r} is not a driver version.",
            "Give nvidia-smi's Driver Version, such as 550.54, and not its CUDA Version.",
        )
    return found[0]
