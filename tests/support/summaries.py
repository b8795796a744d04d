"""Compares the summary tables with a recount."""

from collections import Counter, defaultdict

from prometheus_client.parser import text_string_to_metric_families
from sqlmodel import select

from wheelyard.core.records import Status
from wheelyard.service.database.summaries import BuildCountRow, LanePlaceRow, LaneRow, ShelfRow, TotalRow
from wheelyard.service.database.tables import BuildRow, ListingRow, ProjectRow, StepRow, WheelRow


def check_summaries(site):
    with site.service.db.reading() as session:
        builds, steps, wheels, listings, projects, totals, counts, lanes, places, shelves = (
            session.exec(select(table)).all()
            for tables in [
                (BuildRow, StepRow, WheelRow, ListingRow, ProjectRow),
                (TotalRow, BuildCountRow, LaneRow, LanePlaceRow, ShelfRow),
            ]
            for table in tables
        )
    queued = [build for build in builds if build.status == Status.QUEUED]
    expected = Counter(f"step {step.name}" for step in steps if step.seconds is not None)
    expected["wheel bytes"] = sum({wheel.sha256: wheel.size for wheel in wheels if not wheel.removed_at}.values())
    expected["log bytes"] = sum(build.log_size for build in builds)
    expected.update(queued=len(queued), attempts=sum(build.attempt for build in builds))
    assert Counter({row.name: row.amount for row in totals}) == expected
    assert sum(row.seconds for row in totals) == sum(step.seconds or 0 for step in steps)

    by_status = Counter((build.project_id, build.status) for build in builds if build.task == "build")
    assert Counter({(row.project_id, row.status): row.builds for row in counts}) == by_status
    families = {each.name: each for each in text_string_to_metric_families(site.admin.get("/metrics").text)}
    served = {(labels["project"], labels["status"]): n for _, labels, n, *_ in families["wheelyard_builds"].samples}
    present = [project for project in projects if not project.removed_at]
    assert served == {(each.name, status): by_status[each.id, status] for each in present for status in Status}

    alike, in_lane = defaultdict(set), defaultdict(set)
    for each in queued:
        place = each.built_on and each.built_on["worker"]
        alike[each.project_id, each.priority, str(each.needs), each.task, each.variant, place, each.waits_for].add(
            each.id
        )
    for place in places:
        in_lane[place.lane_id].add(place.build_id)
    assert sorted(map(sorted, in_lane.values())) == sorted(map(sorted, alike.values()))
    assert {lane.id: (lane.first_build, lane.size) for lane in lanes} == {
        k: (min(v), len(v)) for k, v in in_lane.items()
    }
    turns = {project.id: project.last_turn_at for project in projects}
    assert all(turns[lane.project_id] in (lane.last_turn_at, None) for lane in lanes)

    on_shelf = Counter((row.distribution, row.channel, row.variant) for row in listings)
    assert {(row.distribution, row.channel, row.variant): row.listings for row in shelves} == on_shelf
