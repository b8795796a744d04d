"""Turns an error that was found into a diagnosis, with the change of the recipe that should mend it."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from wheelyard.core import nvidia
from wheelyard.core.addresses import hide_credentials
from wheelyard.core.platforms import NATIVE, SPECS, PlatformSpec
from wheelyard.core.records import Diagnosis
from wheelyard.core.toolchains import DEFAULT_GCC
from wheelyard.recipes.changes import render_change
from wheelyard.recipes.plans import Plan
from wheelyard.workers.diagnosis.frameworks import advice_for_lacking, advice_for_symbol
from wheelyard.workers.diagnosis.matching import Sighting
from wheelyard.workers.diagnosis.names import known_spelling
from wheelyard.workers.diagnosis.rulebook import advice_for
from wheelyard.workers.tables import providers
from wheelyard.workers.tables.providers import Provider
from wheelyard.workers.toolchains.registry import TOOLCHAINS

_SOURCE = "/project/"
_VENDORED = re.compile(
    r"(?:^|/)((?:third.?party|3rd.?party|extern(?:als?)?|vendor|deps|subprojects|submodules)/.+)", re.I
)
_REMOVED_FROM_PYTHON = {"imp": "3.12", "asyncore": "3.12", "cgi": "3.13", "pipes": "3.13", "lib2to3": "3.13"}
_MODULE_SPELLINGS = {"numpy": "numpy", "scipy": "scipy", "torch": "torch", "pytorch": "torch"}
_TEST_TOOLS = {"pytest", "hypothesis", "nose", "mock"}
_LONGEST_ERROR = 500
_NO_NETWORK_IN_TEST = "The test has no network. Leave out the tests that need it."
# No host is offered here: the proxy offers those that it refused, and a log's word is not taken for one.
_ONLY_THROUGH_THE_PROXY = (
    "Check the address. A build can download only over HTTP or HTTPS, with a tool that honours https_proxy, "
    "from a host that --allow-host or `download-hosts` names."
)


@dataclass(frozen=True)
class Remedy:
    cause: str
    subject: str | None
    fix: str
    change: Mapping[str, Any] = field(default_factory=dict)


def diagnosis_of(sighting: Sighting, plan: Plan | None = None, *, in_test: bool = False) -> Diagnosis:
    """Given the failed build's plan, the fix offers only what that plan does not have yet."""
    remedy = _remedy(sighting, plan, in_test)
    return Diagnosis(
        cause=remedy.cause,
        subject=remedy.subject,
        line=sighting.line,
        fix=remedy.fix,
        error=hide_credentials(sighting.text)[:_LONGEST_ERROR],
        recipe=render_change(remedy.change, plan),
    )


def _remedy(sighting: Sighting, plan: Plan | None, in_test: bool) -> Remedy:
    rule, values = sighting.rule, sighting.values
    # Any exception may end a test, and the build's own error then says more.
    if rule is None or (in_test and rule.vague and rule.cause == "python-error"):
        return Remedy("unknown", None, advice_for("unknown"))
    subject = _filled(rule.subject, values)
    if rule.look_up and subject:
        if in_test and rule.look_up in ("module", "library"):
            return _missing_in_test(rule.cause, subject)
        found = remedy_for_missing(rule.look_up, subject, plan, at_run_time=rule.fix is not None)
        found = _with_others(found, re.findall(r"[\w+-]+", values.get("others", "")), plan)
        if in_test and "packages" in found.change:
            return Remedy(found.cause, found.subject, found.fix, {"test": found.change})
        return found
    if rule.cause == "missing-submodule" and subject:
        subject = _within_source(subject)
    fix = (rule.fix or advice_for(rule.cause)).format(subject=subject or "it")
    if rule.names_undefined_symbol and subject:
        fix = advice_for_symbol(subject, sighting.text, plan, at_link_time=rule.cause == "link-error") or fix
    change = _filled(rule.recipe or "", values)
    if rule.cause == "network" and plan and (in_test or not plan.network):
        return Remedy(rule.cause, subject, _NO_NETWORK_IN_TEST if in_test else _ONLY_THROUGH_THE_PROXY)
    if rule.cause == "compiler-too-old" and subject == "gcc":
        return Remedy(rule.cause, subject, fix, _newer_gcc(plan))
    return Remedy(rule.cause, subject, fix, tomllib.loads(change) if change and not in_test else {})


def remedy_for_missing(kind: str, subject: str, plan: Plan | None, *, at_run_time: bool = False) -> Remedy:
    if kind == "module":
        return _missing_module(subject)
    if kind == "header":
        return _missing_header(subject, plan)
    if kind == "library":
        cause, provider = "missing-library", providers.of_library(subject)
    else:
        subject = known_spelling(subject) or subject.lower()
        provider = providers.of_tool(subject) if kind == "tool" else providers.of_name(subject)
        is_tool = provider is not None and (provider.is_tool or subject in {*provider.tools} - {*provider.libraries})
        cause = "missing-tool" if kind == "tool" or is_tool else "missing-library"
    if provider and provider.package == "rust":
        cause, subject = "rust-missing", "rustc"
    if kind == "tool" and subject in ("cython", "meson"):
        return Remedy(cause, subject, f"Require {subject}, which is a Python package.", {"requires": [subject]})
    fix = advice_for(cause).format(subject=subject)
    if at_run_time:
        source = nvidia.where_to_get(subject, _cuda_in(subject))
        fix = f"The loader cannot find {subject}. Install this very version, or add its folder to LD_LIBRARY_PATH."
        if source:
            return Remedy(cause, subject, f"{fix} It comes with {source}.")
    return _from_conda(cause, subject, fix, provider, plan)


def _with_others(remedy: Remedy, names: Iterable[str], plan: Plan | None) -> Remedy:
    """A message such as "install A and B" does not say which is missing, so offer the packages of both."""
    key = _platform_of(plan).libraries_key
    others = [remedy_for_missing("package", name, plan) for name in names]
    packages = list(dict.fromkeys(name for each in (remedy, *others) for name in each.change.get(key, ())))
    if key not in remedy.change or len(packages) < 2:
        return remedy
    fix = f"The build asks for several libraries. On conda-forge they are in the packages {', '.join(packages)}."
    return Remedy(remedy.cause, remedy.subject, fix, {key: packages})


def _missing_header(header: str, plan: Plan | None) -> Remedy:
    cause = "missing-header"
    if header in ("Python.h", "pyconfig.h"):
        return Remedy(cause, header, "Install Python's development package, and give the compiler its include folder.")
    if header in ("longintrepr.h", "code.h", "eval.h"):
        return Remedy(cause, header, "Python 3.11 moved this header. Make the C file again with a current Cython.")
    if name := providers.requirement_for_header(header):
        fix = f"{header} comes with the Python package {name}. Require that, and give the compiler its include folder."
        return Remedy(cause, header, advice_for_lacking(name) or fix, {"requires": [name]})
    provider = providers.of_header(header)
    platform = _platform_of(plan)
    for pattern, advice in platform.absent_headers.items():
        if re.fullmatch(pattern, header):
            return Remedy(cause, header, f"{platform.title} has no {header}. {advice}")
    remedy = _from_conda(cause, header, advice_for(cause).format(subject=header), provider, plan)
    if provider and provider.include and remedy.change:
        flags = {"cflags": [f"-I{platform.libraries_folder}/include/{provider.include}"]}
        return Remedy(cause, header, remedy.fix, {**remedy.change, **flags})
    return remedy


def _from_conda(cause: str, subject: str, fix: str, provider: Provider | None, plan: Plan | None) -> Remedy:
    for toolchain in TOOLCHAINS:
        if advice := toolchain.advice_for_missing(subject, provider.package if provider else None, plan, fix):
            return Remedy(cause, subject, advice)
    if provider is None:
        return Remedy(cause, subject, fix)
    platform = _platform_of(plan)
    # A tool runs during the build, so it comes from `packages` even in a cross build.
    is_for_the_wheel = cause in ("missing-header", "missing-library")
    change = {platform.libraries_key if is_for_the_wheel else "packages": [provider.package]}
    fix = f"{subject} is missing. On conda-forge it is in the package {provider.package}."
    if plan and render_change(change, plan) is None:
        fix = f"The recipe has {provider.package} already, and the build does not find {subject}."
        fix += f" Point it at {platform.libraries_folder}."
    return Remedy(cause, subject, fix, {"gpu": change} if nvidia.is_package(provider.package) else change)


def _platform_of(plan: Plan | None) -> PlatformSpec:
    return SPECS[plan.platform] if plan else NATIVE


def _missing_module(module: str) -> Remedy:
    cause = "missing-python-module"
    module = _MODULE_SPELLINGS.get(module.lower(), module)
    if gone := _REMOVED_FROM_PYTHON.get(module):
        return Remedy(cause, module, f"Python {gone} removed {module}. Choose an older Python, or newer code.")
    if (requirement := providers.requirement_for(module)) is None:
        return Remedy(cause, module, f"{module} is not there. Check that it is built, or its package's version.")
    fix = f"Require the distribution that has {module}, probably {requirement}. For a build, it goes in [build-system]."
    return Remedy(cause, module, advice_for_lacking(requirement) or fix, {"requires": [requirement]})


def _missing_in_test(cause: str, subject: str) -> Remedy:
    """Offer only test tools for the test. Adding anything else would hide a defect that users would still meet."""
    if subject in _TEST_TOOLS:
        return Remedy(cause, subject, f"The test needs {subject}.", {"test": {"requires": [subject]}})
    if cause == "missing-library":
        fix = f"The wheel loads {subject}, which its users may lack. Link to it, so that it is bundled."
        return Remedy(cause, subject, f"{fix} If a dependency expects it, name its package in test.packages.")
    if advice := advice_for_lacking(providers.requirement_for(subject) or "", in_test=True):
        return Remedy(cause, subject, advice)
    fix = f"The installed wheel lacks {subject}. Put it into the wheel, or among the project's dependencies."
    return Remedy(cause, subject, f"{fix} If only the test uses it, add it to test.requires.")


def _newer_gcc(plan: Plan | None) -> dict[str, str]:
    if plan is None or plan.image:
        return {}
    newest = min(filter(None, (toolchain.newest_gcc(plan) for toolchain in TOOLCHAINS)))
    wanted = int(DEFAULT_GCC) if int(plan.gcc) < int(DEFAULT_GCC) else newest
    return {"gcc": str(wanted)} if wanted > int(plan.gcc) else {}


def _cuda_in(library: str) -> str | None:
    """Most of NVIDIA's sonames end in CUDA's major version."""
    found = re.fullmatch(r"lib(?:cublas\w*|nvrtc|cupti|nvJitLink|nvjpeg)\.so\.(1[0-9])\b.*", library)
    return f"{found[1]}.0" if found else None


def _within_source(path: str) -> str:
    if path.startswith(_SOURCE) or not path.startswith("/"):
        return path.removeprefix(_SOURCE)
    return found[1] if (found := _VENDORED.search(path)) else "/".join(PurePosixPath(path).parts[-2:])


def _filled(template: str, values: Mapping[str, str]) -> str | None:
    try:
        return template.format_map(values)
    except KeyError:
        return None
