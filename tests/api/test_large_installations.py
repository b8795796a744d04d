"""What a request costs does not grow with the installation. The cost is counted, never timed."""

from collections import Counter
from functools import partial

import pytest
from sqlalchemy import event
from sqlmodel import func, select

from benchmarks import filling
from benchmarks.measuring import counting_stat_calls
from benchmarks.scale_requests import REQUESTS, Request
from support.projects import make_wheel
from support.service import Site, let_files_age
from wheelyard.service.builds import claims, positions
from wheelyard.service.catalogue import fit
from wheelyard.service.database.tables import BuildRow
from wheelyard.service.maintenance import retention
from wheelyard.web.pages import artifacts

pytestmark = pytest.mark.slow

# A search for part of a name reads every name, at a few steps each.
SEARCHES = {"GET /projects?q=p50", "GET /artifacts?q=nothing", "GET /artifacts?q=py3"}


def counting_work(site):
    spent, engine = Counter(), site.service.db.engine
    event.listen(engine, "before_cursor_execute", lambda *_: spent.update(queries=1))
    event.listen(engine, "checkout", lambda each, *_: each.set_progress_handler(lambda: spent.update(steps=20), 20))
    return spent


def costs_in(folder, rows):
    """Return the queries, SQLite's virtual machine steps and the response's bytes of each request and worker action."""
    folder.mkdir()
    site = Site(folder, database_url=None)
    rows.write(site.service.db)
    with site.service.db.reading() as session:
        last = session.exec(select(func.max(BuildRow.id))).one()
    spent = counting_work(site)

    def work():
        claim = claims.claim_next(site.service, filling.WORKER)
        assert not claim.holds_up_a_build()
        assert claim.start_building("family", "digest") is None
        site.finish(claim, make_wheel(folder, claim.project.name, "2.0"))

    site.admin.get("/metrics")  # the first reads every project's counts
    actions = {str(request): partial(request.send, site.admin, last) for request in REQUESTS} | {"a worker": work}
    limited = site.client(site.token("limited", "read", project="p1"), address="192.0.2.1")
    for path in ("/api/v1/builds", "/api/v1/wheels", "/api/v1/wheels/1", "/api/v1/overview", "/artifacts", "/simple/"):
        actions[f"{path} for one project"] = partial(Request(path).send, limited, last)
    costs = {}
    for name, action in actions.items():
        spent.clear()
        response = action()
        costs[name] = spent + Counter(bytes=len(response.content) if response and "/metrics" not in name else 0)
    site.service.db.engine.dispose()
    return costs


@pytest.mark.parametrize(
    ("shape", "small", "large"),
    [(filling.long_queue, 400, 1600), (filling.many_projects, 60, 400), (filling.many_wheels, 300, 900)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_no_request_costs_more_in_a_larger_installation(tmp_path, monkeypatch, shape, small, large):
    # Lower, so that the small installation reaches them too.
    monkeypatch.setattr(positions, "MOST_IN_LANE", 3)
    monkeypatch.setattr(positions, "MOST_LANES", 40)
    monkeypatch.setattr(artifacts, "_TABLE_SIZE", 20)
    monkeypatch.setattr(fit, "_CANDIDATES", (20, 40))
    before, after = (costs_in(tmp_path / str(size), shape(size)) for size in (small, large))
    slack = {"queries": 0, "steps": 200, "bytes": 200}
    grown = {
        f"{name}: {kind}": (before[name][kind], cost)
        for name, costs in after.items()
        for kind, cost in costs.items()
        if cost > before[name][kind] * (1 if kind == "queries" else 1.3) + slack[kind]
        and not (name in SEARCHES and cost < 15 * large)
    }
    assert not grown


def test_gc_spends_a_fixed_amount_on_each_wheel(tmp_path, monkeypatch):
    def cost_of_each_wheel(count):
        (folder := tmp_path / str(count)).mkdir()
        site = Site(folder, keep_wheels="0", database_url=None)
        filling.stored_wheels(site.service, count)
        let_files_age()
        spent = counting_work(site)
        with counting_stat_calls() as calls:
            assert len(list(retention.collect_wheels(site.service, dry_run=False))) == count // 2
        return {kind: cost / count for kind, cost in (spent + calls).items()}

    monkeypatch.setattr(retention, "_BATCH", 2)
    small, large = cost_of_each_wheel(8), cost_of_each_wheel(80)
    assert [kind for kind in ("stat", "queries", "steps") if large[kind] > 1.1 * small[kind]] == []
