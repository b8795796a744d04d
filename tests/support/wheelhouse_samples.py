"""A small wheelhouse for the pages to show: `solver` is built with `tidelib`, which is built first."""

from support.wheelhouse_worker import ask_for, build, plan
from wheelyard.core.build_order import failure_of
from wheelyard.core.records import Diagnosis
from wheelyard.core.wheelhouses import PlannedPackage
from wheelyard.service.wheelhouses import plans

MISSING_HEADER = Diagnosis(
    cause="missing-header",
    subject="tide.h",
    line=1,
    error="solver.c:3:10: fatal error: tide.h: No such file or directory <img src=x>",
    fix="Add the package that has `tide.h`.",
    recipe='packages = ["tide"]',
)


def package(name, requires=(), built_with=None, **fields):
    """Its id is its name. It is a published wheel unless it has `built_with`."""
    usual = {"id": name, "name": name, "version": "1.0", "is_installed": True, "requires": requires}
    usual |= {"source": f"https://files.example.test/{name}-1.0", "origin": "published", "state": "ready"}
    if built_with is not None:
        usual |= {"origin": "built", "state": "waiting", "why": "It has no wheel.", "built_with": built_with}
        usual |= {"job_key": name, "job": {}}
    return PlannedPackage(**usual | fields)


SMALL_SET = (
    package("harbour", ["solver", "charts"], is_direct=True),
    package("charts"),
    package("solver", ["charts"], ["backend", "tidelib"]),
    package("tidelib", [], ["backend"], is_installed=False),
    package("backend", is_installed=False),
)


def fail(site, name, diagnosis=MISSING_HEADER, claim=None):
    claim = claim or site.claim()
    site.say(claim, diagnosis.error)
    with claim.writing() as (_, row):
        row.diagnosis = diagnosis.model_dump()
    return build(site, name, claim, fails=True)


def conclude(site):
    """Run the last planning task, after every build has ended."""
    claim = site.claim()
    packages = plans.read_request(claim)[2]
    offers = {each.id: plans.Offer(each.wheel.sha256, None) for each in packages if each.wheel}
    plans.store_plan(claim, packages, {each.id: [] for each in packages}, offers)
    claim.finish(failure_of(packages))


def add_ended_wheelhouses(site):
    """Add one that failed and one that succeeded, and return the paths of their pages by name."""
    failed = ask_for(site, "harbour")
    plan(site, *SMALL_SET)
    failed_build = fail(site, "tidelib")
    conclude(site)
    succeeded = ask_for(site, "harbour", from_source=["solver", "tidelib"])
    plan(site, *SMALL_SET)
    build(site, "tidelib")
    build(site, "solver")
    conclude(site)
    paths = {"wheelhouses": "/wheelhouses", "new-wheelhouse": "/wheelhouses/new"}
    paths |= {"failed-wheelhouse": f"/wheelhouses/{failed}", "wheelhouse": f"/wheelhouses/{succeeded}"}
    return paths | {"package-build": f"/builds/{failed_build}"}
