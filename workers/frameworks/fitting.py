"""Fits a build to its frameworks. What that changes goes into the plan, so that a rebuild decides nothing again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelyard.core.errors import SkippedError
from wheelyard.core.targets import Target
from wheelyard.recipes.requirements import Requirements, Wanted, name_in
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.frameworks.choosing import ChosenFramework, FrameworkChooser
from wheelyard.workers.frameworks.cuda_builds import nvidia_header_folders
from wheelyard.workers.frameworks.cxx_abi import MACRO, CxxAbi
from wheelyard.workers.requirements.supplier import RequirementSupplier
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.paths import ENVIRONMENT
from wheelyard.workers.sources.project_files import BuildSystem


def fit_to_frameworks(
    context: BuildContext, supplier: RequirementSupplier, planned: PlannedSource, system: BuildSystem, tree: Path
) -> PlannedSource:
    """Return the source with each framework among its requirements, and with the compiler flags that they need."""
    plan, target = planned.plan, supplier.interpreter.target
    chosen = list(map(FrameworkChooser(context, supplier, planned, system, tree).choose, target.frameworks))
    if not chosen:
        return planned
    abi = _shared_abi(chosen, target)
    for each in chosen:
        cuda = f", for CUDA {each.devices.cuda}" if each.devices.cuda else ""
        context.progress.say(f"Building against {each}{cuda}, which has {each.abi}")
    names, wanted = {each.pin.name for each in chosen}, tuple(each.wanted for each in chosen)

    def others(listed: Sequence[Wanted]) -> tuple[Wanted, ...]:
        return tuple(each for each in listed if each.name not in names)

    def without_frameworks(listed: Requirements, *added: Wanted) -> Requirements:
        return replace(listed, wanted=(*others(listed.wanted), *added), constraints=others(listed.constraints))

    abi_flags = () if any(MACRO in flag for flag in (*plan.cflags, *plan.cxxflags)) else abi.flags
    folders = nvidia_header_folders(plan, supplier, Requirements(wanted))
    site_packages = f"{ENVIRONMENT}/lib/python{{python}}{'t' * target.free_threaded}/site-packages"
    changes = {
        "requires": tuple(text for text in plan.requires if name_in(text) not in names),
        "cxxflags": (*plan.cxxflags, *abi_flags),
        "cflags": (*plan.cflags, *(f"-idirafter{site_packages}/{folder}" for folder in folders)),
    }
    return replace(
        planned,
        plan=plan.model_copy(update=changes),
        requirements=without_frameworks(planned.requirements, *wanted),
        test_requirements=without_frameworks(planned.test_requirements),
    )


def _shared_abi(chosen: Sequence[ChosenFramework], target: Target) -> CxxAbi:
    by_abi = {each.abi: each for each in chosen if each.abi is not CxxAbi.NONE}
    if by_abi and target.spec.is_cross_compiled:
        needs = "its libraries while its x86-64 build runs" if target.spec.is_linux else "the compiler that built it"
        message = f"{next(iter(by_abi.values()))} has a C++ interface, and cross-compiling for that needs {needs}."
        hint = f"For {target.spec.title}, only a framework with a C interface, such as NumPy, can be built against."
        raise SkippedError("framework-abi-mismatch", message, hint)
    if len(by_abi) > 1:
        message = ", and ".join(f"{each} has {abi}" for abi, each in by_abi.items())
        raise SkippedError("framework-abi-mismatch", f"{message}.", "Choose versions of them that have the same ABI.")
    return next(iter(by_abi), CxxAbi.NONE)
