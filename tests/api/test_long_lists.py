"""Lists are paged and searchable, and a program that knows no paging still gets all projects and tokens."""

import html
import re

import pytest

from benchmarks import filling
from support.service import Site, problem
from wheelyard.core.files import digest_of

pytestmark = pytest.mark.slow

NAMES = sorted(f"p{number}" for number in range(1, 61))


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    site, rows = Site(tmp_path_factory.mktemp("crowded")), filling.many_projects(60)
    for number in range(30):
        rows.add_wheel(1, f"branch/Topic-{number}")
    rows.write(site.service.db)
    yield site
    site.service.db.engine.dispose()


@pytest.mark.parametrize(
    ("route", "field", "key"),
    [("projects", "projects", "name"), ("overview", "history", "project"), ("tokens", "tokens", "name")],
)
def test_following_next_after_gives_each_entry_once(crowded, route, field, key):
    names, after = [], ""
    while after is not None:
        page = crowded.admin.get(f"/api/v1/{route}", params={"limit": 20, "after": after}).json()
        assert len(page[field]) == 20
        names, after = names + [entry[key].replace("ci-", "p") for entry in page[field]], page["next_after"]
    assert names == NAMES


def test_without_a_limit_projects_and_tokens_are_whole_and_the_overview_has_a_page(crowded):
    assert [len(crowded.admin.get(f"/api/v1/{name}").json()[name]) for name in ("projects", "tokens")] == [60, 60]
    overview = crowded.admin.get("/api/v1/overview").json()
    assert (overview["queued"], len(overview["history"]), overview["next_after"]) == (60, 50, NAMES[49])
    assert [len(entry["builds"]) for entry in overview["history"][:2]] == [30, 2]


@pytest.mark.parametrize(("q", "found"), [("P6", ["p6", "p60"]), (" 6  0", ["p60"]), ("%", []), ("p_", [])])
def test_projects_are_searched_by_words_of_their_name(crowded, q, found):
    assert [each["name"] for each in crowded.admin.get("/api/v1/projects", params={"q": q}).json()["projects"]] == found
    assert (
        re.findall(r'class="title" href="/projects/(\w+)', crowded.admin.get("/projects", params={"q": q}).text)
        == found
    )


@pytest.mark.parametrize("path", ["/projects", "/overview", "/tokens"])
def test_a_page_links_to_the_next(crowded, path):
    first = crowded.admin.get(path).text
    second = crowded.admin.get(path + html.unescape(re.search(r'rel="next" href="(.*?)"', first)[1])).text
    assert [bool(re.search(">(ci-|p)9<", text)) for text in (first, second)] == [False, True]
    assert 'rel="next"' not in second


def test_a_project_beyond_the_menu_is_typed_and_a_slip_names_its_neighbours(crowded):
    assert 'type="hidden" name="project" value="p9"' in crowded.admin.get("/builds/new?project=p9").text
    page = html.unescape(crowded.admin.get("/builds/new?project=p59x").text)
    assert "There is no project 'p59x'. Projects: p59, " in page
    assert 'type="hidden" name="project"' not in page
    assert problem(crowded.admin.get("/api/v1/projects/p59x"), 404)["detail"].endswith(" and others.")


def test_an_old_channel_and_the_release_are_shown_beside_the_newest_channels(crowded):
    page = crowded.admin.get("/artifacts/p1?channel=branch/Topic-0").text
    channels = re.findall(r'href="\?channel=.*?>(.*?)<', page)
    assert channels[:2] + channels[-2:] == ["release", "branch/Topic-29", "branch/Topic-6", "branch/Topic-0"]
    assert "p1-1.181-" in page
    assert "has no wheel in branch/none" in crowded.admin.get("/artifacts/p1?channel=branch/none").text


@pytest.mark.parametrize(
    ("q", "ids"),
    [
        ("TOPIC-29", [210]),
        ("p1-1.1- release cpu", [1]),
        ("p6 .6", [60, 6]),
        (digest_of(7)[:8], [7]),
        (digest_of(7), [7]),
        (digest_of(7)[:8] + "0" * 8, []),
        *((q, []) for q in ('"py3', "py3* NOT", "words:py3", "(((")),
    ],
)
def test_wheels_are_found_by_any_words(crowded, q, ids):
    assert [each["id"] for each in crowded.admin.get("/api/v1/wheels", params={"q": q}).json()["wheels"]] == ids


def test_a_search_for_wheels_is_paged(crowded):
    page = crowded.admin.get("/api/v1/wheels?q=topic&limit=2&before=209").json()
    assert ([each["id"] for each in page["wheels"]], page["next_before"]) == ([208, 207], 207)
