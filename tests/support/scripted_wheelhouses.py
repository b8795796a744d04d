"""Wheelhouses on a Site, with the test acting as the worker."""

from wheelyard.core.build_order import failure_of
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import digest_of
from wheelyard.core.records import Diagnosis
from wheelyard.core.wheelhouses import PlannedPackage
from wheelyard.service.builds.wheelhouse_order import package_rows, planned
from wheelyard.service.database.tables import PackageJobRow, PackageRow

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
    usual["source"] = f"https://files.example.test/{digest_of(name)}/{name}-1.0"
    if built_with is None:
        return PlannedPackage(**usual | {"origin": "published", "state": "ready"} | fields)
    built = {"origin": "built", "state": "waiting", "why": "It has no wheel.", "job_key": name, "job": {}}
    return PlannedPackage(**usual | built | {"built_with": built_with} | fields)


SMALL_SET = [
    package("harbour", ["solver", "charts"], is_direct=True),
    package("charts"),
    package("solver", ["charts"], ["backend", "tidelib"]),
    package("tidelib", [], ["backend"], is_installed=False),
    package("backend", is_installed=False),
]


def ask(site, requirements="harbour", **fields):
    response = site.admin.post("/api/v1/wheelhouses", json={"requirements": requirements, **fields})
    assert response.status_code == 202, response.text
    return response.json()["id"]


def plan(site, packages):
    """Run the planning task that is next in the queue."""
    claim = site.claim()
    with claim.writing() as (session, task):
        for position, each in enumerate(packages):
            facts = each.model_dump(mode="json")
            session.add(PackageRow(wheelhouse_id=task.wheelhouse, position=position, name=each.name, facts=facts))
    claim.finish(failure_of(packages) if all(each.state != "waiting" for each in packages) else None)


def end_package(site, claim, diagnosis=None):
    """Let the build of a package succeed, or fail with this diagnosis."""
    site.say(claim, diagnosis.error if diagnosis else "Built")
    with claim.writing() as (session, build):
        wheel = {"filename": f"{build.ref.replace('==', '-')}-py3-none-any.whl", "sha256": digest_of(build.ref)}
        outcome = {"state": "ready", "wheel": wheel | {"size": 48_000}, "lock_sha256": digest_of(build.id)}
        session.get_one(PackageJobRow, build.id).outcome = outcome
        build.diagnosis = diagnosis and diagnosis.model_dump()
    claim.finish(diagnosis and BuildFailedError("build-failed", "No wheel was built.", "See the log."))


def conclude(site):
    """Run the last planning task, after every build has ended."""
    claim = site.claim()
    with claim.writing() as (session, task):
        error = failure_of(planned(package_rows(session, task.wheelhouse)))
    claim.finish(error)


def add_ended_wheelhouses(site):
    """Add one that failed and one that succeeded, and return the paths of their pages by name."""
    failed = ask(site)
    plan(site, SMALL_SET)
    end_package(site, claim := site.claim(), MISSING_HEADER)
    conclude(site)
    succeeded = ask(site, from_source=["solver", "tidelib"])
    plan(site, SMALL_SET)
    for _ in range(2):
        end_package(site, site.claim())
    conclude(site)
    paths = {"wheelhouses": "/wheelhouses", "new-wheelhouse": "/wheelhouses/new"}
    paths |= {"failed-wheelhouse": f"/wheelhouses/{failed}", "wheelhouse": f"/wheelhouses/{succeeded}"}
    return paths | {"package-build": f"/builds/{claim.build.id}"}
