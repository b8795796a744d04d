"""Rewrites an nvcc command so that it compiles for the architectures that the build asked for.

The nvcc wrapper runs this file as a script, with the architectures and then nvcc's arguments.
"""

import os
import re
import sys
from collections.abc import Sequence

_ARCHITECTURE_OPTIONS = {"-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"}
# Each thread is another compiler, and the job count allows for the memory of one.
_THREAD_OPTION = re.compile(r"-t[0-9]*|--threads")
# The next argument is for another program, whatever it looks like.
_PASSED_ON = re.compile(r"-X[a-z]+|--[a-z]+-options")
# These take only one architecture, or link-time code that must match the project's other commands.
_KEEPS_ITS_OWN = re.compile(r"--?(ptx|cubin|optix-ir|ltoir|dlto|lto|dlink-time-opt|preprocess)|-E|-MM?")


def retargeted(arguments: Sequence[str], asked: Sequence[str]) -> list[str]:
    """`asked` is in a recipe's notation, as in `90a` or `120+PTX`."""
    kept, own = list[str](), list[str]()
    remaining = iter(arguments)
    for argument in remaining:
        option, _, value = argument.partition("=")
        if _PASSED_ON.fullmatch(argument):
            kept += [argument, next(remaining, "")]
        elif _KEEPS_ITS_OWN.fullmatch(argument):
            return list(arguments)
        elif option in _ARCHITECTURE_OPTIONS:
            if "lto_" in (value := value or next(remaining, "")):
                return list(arguments)
            own += re.findall(r"(?:sm|compute)_([0-9]+[af]?)", value)
        elif not _THREAD_OPTION.fullmatch(option):
            kept.append(argument)
        elif argument in ("-t", "--threads"):
            next(remaining, "")
    flags = _flags_for(asked, own)
    return kept + flags if flags else list(arguments)


def _flags_for(asked: Sequence[str], own: Sequence[str]) -> list[str]:
    """Code that is compiled only for architectures such as `90a` uses instructions that the others lack."""
    is_portable = not own or any(name.isdigit() for name in own)
    codes = []
    for text in asked:
        name = text.removesuffix("+PTX")
        special = _special_form(name, own)
        if not (is_portable or special):
            continue
        real = name if name in own else special or name
        codes.append((real, "sm"))
        if name != text:
            codes.append((name if is_portable else real, "compute"))
    return [f"-gencode=arch=compute_{name},code={kind}_{name}" for name, kind in dict.fromkeys(codes)]


def _special_form(name: str, own: Sequence[str]) -> str | None:
    """Return how the project would compile for this GPU, if with a suffix. `100f` covers the later 10.x too."""
    number = int(name.rstrip("af"))
    in_family = any(each.endswith("f") and number - number % 10 <= int(each[:-1]) <= number for each in own)
    suffix = "a" if f"{number}a" in own else "f" if in_family else None
    return suffix and (f"{number}{suffix}" if name.isdigit() else name)


if __name__ == "__main__":
    for each in retargeted(sys.argv[2:], sys.argv[1].split()):
        sys.stdout.buffer.write(os.fsencode(each) + b"\0")
