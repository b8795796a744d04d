"""Matches a framework's wheel to the build's CUDA version."""

import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.core import nvidia
from wheelyard.core.archives import CheckedZip
from wheelyard.core.errors import SkippedError
from wheelyard.core.settings import Settings
from wheelyard.core.targets import CPU, cuda_version_in
from wheelyard.core.toolchains import CUDAS
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.requirements import Requirements
from wheelyard.wheels.artifacts import WheelMetadata
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.requirements.supplier import RequirementSupplier

INDEXES_SETTING = "WHEELYARD_FRAMEWORK_INDEXES"
# These have the toolkit's version. NVIDIA's other wheels have their own, and at most its major version in their names.
_HAS_TOOLKIT_VERSION = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(?:-cu[0-9]+)?")
_NAMES_A_MAJOR = re.compile(r"nvidia-.+-cu([0-9]{2})")
_OTHER_DEVICE = re.compile(r"cpu|rocm|xpu")
_NVIDIA_HEADER = re.compile(r"(nvidia/\w+/include)/")


@dataclass(frozen=True)
class DeviceSupport:
    # `12.8`, or only `12`. None if the wheel names no CUDA version, as NumPy's does not.
    cuda: str | None = None
    # Its version says that it was built for another device, as in `2.11.0+cpu`.
    lacks_cuda: bool = False

    def works_with(self, toolkit: str) -> bool:
        return not self.lacks_cuda and (self.cuda or toolkit).partition(".")[0] == toolkit.partition(".")[0]


def device_support(wheel: WheelMetadata, interpreter: Interpreter) -> DeviceSupport:
    local = Version(wheel.version).local or ""
    if (named := re.search(r"\bcu[0-9]{2,3}\b", local)) and (cuda := _version_in_label(named[0])):
        return DeviceSupport(cuda)
    if _OTHER_DEVICE.match(local):
        return DeviceSupport(lacks_cuda=True)
    major = None
    for requirement in filter(interpreter.needs, map(parse_requirement, wheel.requires)):
        name = canonicalize_name(requirement.name)
        pinned = (clause.version for clause in requirement.specifier if clause.operator in ("==", "~="))
        if _HAS_TOOLKIT_VERSION.fullmatch(name) and (found := re.match(r"[0-9]+(\.[0-9]+)?", next(pinned, ""))):
            return DeviceSupport(found[0])
        if found := _NAMES_A_MAJOR.fullmatch(name):
            major = found[1]
    return DeviceSupport(major)


def _version_in_label(label: str) -> str | None:
    """`cu12` is any 12.x."""
    return label[2:] if re.fullmatch(r"cu1[0-9]", label) else cuda_version_in(label)


def indexes_for(plan: Plan, settings: Settings) -> tuple[str, ...]:
    return settings.framework_indexes.get(plan.cuda or CPU, ())


def require_same_cuda(release: str, devices: DeviceSupport, plan: Plan) -> None:
    if not (cuda := plan.cuda) or devices.works_with(cuda):
        return
    name_an_index = f"add {cuda}=URL to {INDEXES_SETTING}, with an index that has its builds for CUDA {cuda}."
    if devices.cuda is None:
        message = f"The index has {release}, which was built without CUDA, and this build is for CUDA {cuda}."
        raise SkippedError("framework-cuda-mismatch", message, f"Turn GPU off, or {name_an_index}")
    fitting = [devices.cuda] if devices.cuda in CUDAS else list(filter(devices.works_with, CUDAS))
    raise SkippedError(
        "framework-cuda-mismatch",
        f"The index has {release} for CUDA {devices.cuda}, which cannot be used with CUDA {cuda}.",
        (f"Choose CUDA {fitting[-1]}, or " if fitting else "Choose another version, or ") + name_an_index,
    )


def nvidia_header_folders(plan: Plan, supplier: RequirementSupplier, frameworks: Requirements) -> list[str]:
    """A framework's headers include those of cuBLAS and the like. The toolkit lacks them; its wheels have them."""
    pins = supplier.resolve_for_builder(frameworks) if plan.cuda else ()
    folders: set[str] = set()
    for wheel in supplier.wheel_files(pin for pin in pins if nvidia.is_package(pin.name)).values():
        with CheckedZip(wheel) as archive:
            folders.update(found[1] for name in archive.namelist() if (found := _NVIDIA_HEADER.match(name)))
    return sorted(folders)
