"""The server's caches and totals stay consistent with the database."""

from sqlmodel import select

from support.projects import make_wheel
from support.service import Site
from wheelyard.service.database.tables import WheelRow
from wheelyard.service.maintenance.retention import expire_rows


def test_an_index_page_shows_a_new_wheel_at_once(site, tmp_path):
    for version in ("1", "2"):
        site.publish(make_wheel(tmp_path, "demo", version))
        pages = [site.anonymous.get("/simple/demo/").text for _ in range(2)]
        assert pages[0] == pages[1]
        assert f"demo-{version}-py3" in pages[0]


def test_a_cached_index_page_still_needs_read_access(tmp_path):
    site = Site(tmp_path)
    site.add_project()
    site.publish(make_wheel(tmp_path, "demo", "1"))
    reader = site.client(site.token("reader", "read"), address="192.0.2.1")

    assert reader.get("/simple/demo/").status_code == 200
    assert site.client(address="192.0.2.1").get("/simple/demo/").status_code == 401
    assert site.admin.delete("/api/v1/tokens/reader").is_success
    assert reader.get("/simple/demo/").status_code == 401


def test_the_total_wheel_size_tracks_additions_and_removals(site, tmp_path):
    def size():
        return site.admin.get("/api/v1/overview").json()["disk"]["wheels"]

    first, second = make_wheel(tmp_path, "demo", "1"), make_wheel(tmp_path, "demo", "2", code="longer = 1")
    assert size() == 0
    for _ in range(2):
        site.publish(first)
        assert size() == first.stat().st_size
    site.publish(second)
    assert size() == first.stat().st_size + second.stat().st_size
    with site.service.db.writing() as session:
        expire_rows(session, session.exec(select(WheelRow.id).where(WheelRow.version == "1")).all())
    assert size() == second.stat().st_size
