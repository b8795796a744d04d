"""Advice for an extension of a framework such as torch, which works only with the version it was compiled against."""

import re

from wheelyard.core.frameworks import Framework
from wheelyard.recipes.plans import Plan

# Each distribution's C++ namespaces.
_NAMESPACES = {
    "torch": ("c10", "c10d", "at", "torch", "caffe2"),
    "paddlepaddle": ("paddle", "phi", "pir"),
    "tensorflow": ("tensorflow", "tsl"),
}
# jaxlib offers extensions its headers, but no library.
_FRAMEWORKS = {*_NAMESPACES, "jaxlib"}
# The outermost namespace of a function, a variable, a vtable or a typeinfo: as the loader prints it, or the linker.
_MANGLED = re.compile(r"_Z(?:T[ISV]|GV)?Z?NK?(?P<length>[0-9]{1,2})(?P<rest>\w+)")
_DEMANGLED = re.compile(r"(?:(?:vtable|typeinfo) for )?(?P<namespace>\w+)::")
_OLD_STRING = re.compile(r"\b_Z\w*[EIKOPR]Ss|\bstd::string\b")
_NEW_STRING = re.compile(r"cxx11")


def advice_for_lacking(distribution: str, *, in_test: bool = False) -> str | None:
    """Advise on a build or a wheel that uses a framework which it does not require."""
    if distribution not in _FRAMEWORKS:
        return None
    how = f"with `--against {distribution}==VERSION`, which installs that version and makes the wheel require it."
    if in_test:
        return f"The wheel imports {distribution}, but does not require it. Build {how}"
    return f"If the project compiles against {distribution}, build it {how} Otherwise, add it to the requirements."


def advice_for_symbol(symbol: str, message: str, plan: Plan | None, *, at_link_time: bool) -> str | None:
    """Advise on an undefined symbol. The linker's `message` also has the types of its parameters."""
    spelled = message[message.find(symbol) :]
    name = _owner_of(symbol)
    if _OLD_STRING.search(spelled):
        return (
            f"The code was compiled with the old C++ ABI, and {name or 'the library'} probably has the C++11 ABI. "
            + _how_to_match_abi(name, plan)
        )
    if name is None:
        return None
    if at_link_time or _is_against(name, plan):
        return (
            f"No linked library of {name} has this symbol. The project may be written for another version of {name}, "
            "hold a binary that was compiled for one, or leave out one of its libraries."
        )
    advice = (
        f"The extension was compiled against another version of {name} than the one installed. Install that version, "
        f"or build a wheel for this one with `--against {name}==VERSION`."
    )
    other_abi = f" If the versions are equal, this {name} has the old C++ ABI (_GLIBCXX_USE_CXX11_ABI=0)."
    return advice + (other_abi if _NEW_STRING.search(spelled) else "")


def _how_to_match_abi(name: str | None, plan: Plan | None) -> str:
    if name is None or _is_against(name, plan):
        return "Compile all of it with -D_GLIBCXX_USE_CXX11_ABI=1, including any library that comes already compiled."
    return f"Build it with `--against {name}==VERSION` for the version installed, which also sets the ABI."


def _is_against(name: str, plan: Plan | None) -> bool:
    """A GPU build may have a name of its own, as paddlepaddle-gpu does."""
    return plan is not None and any(Framework.parse(text).name.partition("-")[0] == name for text in plan.against)


def _owner_of(symbol: str) -> str | None:
    if found := _MANGLED.match(symbol):
        namespace = found["rest"][: int(found["length"])]
    elif found := _DEMANGLED.match(symbol):
        namespace = found["namespace"]
    else:
        return None
    return next((name for name, namespaces in _NAMESPACES.items() if namespace in namespaces), None)
