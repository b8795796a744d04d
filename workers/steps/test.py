"""The test step: install the wheels in a bare image and run their test, unless they have passed it before."""

from wheelyard.core.records import Finding, StepName
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.workers.inside.any_python.import_check import OK
from wheelyard.workers.inspection.imports import import_findings
from wheelyard.workers.lock.model import Lock, PassedTest
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.steps.ci_test import CiTest
from wheelyard.workers.steps.fetch import FetchResult
from wheelyard.workers.steps.findings import report_or_fail
from wheelyard.workers.steps.inspect import facts_about
from wheelyard.workers.steps.request import BuildRun
from wheelyard.workers.steps.tester import Tester
from wheelyard.workers.toolchains.registry import TOOLCHAINS


def run_wheel_test(run: BuildRun, fetched: FetchResult, tester: Tester, lock: Lock, built: CachedBuild) -> PassedTest:
    resources, python = run.context.resources, run.request.target.python
    files = {wheel.filename: resources.artifacts.path(wheel.sha256) for wheel in built.wheels}
    facts = facts_about(lock, built.survey)
    left_out = [name for wheel in facts.wheels for name in facts.left_out(wheel)]
    passed = resources.build_cache.passed(lock, built, python, on_gpu=tester.on_gpu) if run.request.reuse else None
    may_replace = fetched.planned.plan.auto_fix and fetched.planning.has_ci_test
    if passed and (may_replace or not passed.replaces_ci_test):
        run.recorder.skip(StepName.TEST)
    else:
        with run.recorder.step(StepName.TEST):
            ci_test = CiTest(run, tester, lock, files, left_out)
            passed = ci_test.run_or_replace() if may_replace else tester.run(lock, files, left_out)
            resources.build_cache.record_pass(lock, built, python, passed)
    findings = [finding for toolchain in TOOLCHAINS for finding in toolchain.inspect_test(lock.recipe, passed)]
    findings += PLATFORMS[lock.platform].inspect_test()
    if reason := passed.replaces_ci_test:
        message = f"The test of [tool.cibuildwheel] {reason}, so the wheel was only imported."
        findings.append(Finding.warning("test-replaced", f"{message} To require it, make it a recipe's test.command."))
    if not all(outcome.startswith(OK) for outcome in passed.imports.values()):
        requires = (text for filename, path in files.items() for text in read_wheel(path, filename).requires)
        findings += import_findings(passed.imports, requires, left_out)
    report_or_fail(run.recorder, findings, lock.recipe)
    return passed
