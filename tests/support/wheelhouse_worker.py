"""A test acts as the worker of a wheelhouse, with plans of its own making."""

from datetime import UTC, datetime

from support.projects import make_wheel
from wheelyard.core.channels import wheelhouse_channel
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.wheelhouses import Origin, PackageState, PackageWheel, PlannedPackage
from wheelyard.service.publishing.index import publish
from wheelyard.service.wheelhouses import plans
from wheelyard.wheels.artifacts import Artifact, Delivery


def ask_for(site, text="demo", **fields):
    response = site.admin.post("/api/v1/wheelhouses", json={"requirements": text, **fields})
    assert response.status_code == 202, response.text
    return response.json()["id"]


def wheelhouse(site, number=1):
    return site.admin.get(f"/api/v1/wheelhouses/{number}").json()


def states(site, number=1):
    return {package["name"]: package["state"] for package in wheelhouse(site, number)["packages"]}


def to_build(name, *tools):
    known = {"origin": Origin.BUILT, "state": PackageState.WAITING, "is_installed": True, "job": {"url": "secret"}}
    return PlannedPackage(id=name, name=name, version="1.0", source=name, built_with=tools, job_key=name, **known)


def plan(site, *packages, claim=None):
    """Run the next planning task. With no packages, it keeps the last plan."""
    claim = claim or site.claim()
    assert claim.build.task == "wheelhouse"
    packages = packages or plans.read_request(claim)[2]
    plans.store_plan(claim, packages, {each.id: [] for each in packages}, {})
    claim.finish(None)


def publish_package(site, claim):
    package = plans.read_job(claim)[0]
    path, store = make_wheel(site.folder, package.name, package.version), site.service.artifacts
    wheel = {"filename": path.name, "sha256": store.add(path).sha256, "size": path.stat().st_size}
    outcome = {"state": PackageState.READY, "wheel": PackageWheel(**wheel), "build": claim.build.id}
    plans.store_outcome(claim, package.model_copy(update=outcome | {"lock_sha256": store.add(b"{}").sha256}))
    channel = wheelhouse_channel(claim.build.wheelhouse)
    publish(claim, store, Delivery([Artifact(**wheel)], b"{}", channel, datetime.now(UTC), "cpu"))


def build(site, name, claim=None, *, fails=False):
    claim = claim or site.claim()
    assert claim.build.ref == f"{name}==1.0"
    if not fails:
        publish_package(site, claim)
    claim.finish(BuildFailedError("build-failed", "It did not compile.", "See the log.") if fails else None)
    return claim.build.id
