import pytest
from playwright.sync_api import expect

from support.browser import watched_page
from support.grids import ERRORED, FAILED, SKIPPED, USUAL_GRID, end_cells, publish_cell, report
from support.projects import commit, write
from support.service import listening
from support.stack import TOKEN

pytestmark = pytest.mark.slow


@pytest.fixture
def site(site, tmp_path):
    commit(write(tmp_path / "source", {"setup.py": ""}))
    site.admin.patch("/api/v1/projects/demo", json={"source": str(tmp_path / "source"), "recipe": USUAL_GRID})
    return site


def sign_in(page):
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")


def test_the_usual_grid_is_shown_live_and_only_its_failed_cells_are_retried(browser, site):
    with listening(site) as url, watched_page(browser) as page:
        page.goto(f"{url}/builds/new")
        sign_in(page)
        page.get_by_role("button", name="Build the usual grid").click()
        expect(page.locator(".grid .status.queued")).to_have_count(7)
        expect(page.locator(".grid thead th")).to_have_text(["Frameworks and Python", "CUDA 12.9", "CUDA 13.0"])
        expect(page.get_by_role("row", name="torch 2.10 Python 3.11").locator("td").last).to_have_text("not asked for")
        expect(page.get_by_role("button", name="Retry")).to_have_count(0)

        _, failed, skipped, errored = end_cells(site, [None, FAILED, SKIPPED, ERRORED])
        site.claim()
        expect(page.locator("td.skipped")).to_contain_text(SKIPPED.message)
        expect(page.locator("td.failed")).to_contain_text(FAILED.message)
        expect(page.locator(".legend")).to_contain_text("1 running")
        builds = site.admin.get("/api/v1/matrices/1").json()["builds"]
        for build in builds:
            row = page.get_by_role("row", name=f"{build['against'][0].replace('==', ' ')} Python {build['python']}")
            cell = row.locator("td").nth(["12.9", "13.0"].index(build["cuda"]))
            expect(cell.get_by_role("link")).to_contain_text(f"{build['status']} #{build['id']}")

        page.get_by_role("button", name="Retry 2 failed builds").click()
        expect(page.locator(".grid .status.queued")).to_have_count(4)
        assert {each["id"] for each in builds if site.build(each["id"])["status"] != each["status"]} == {
            failed,
            errored,
        }

        page.goto(url)
        page.get_by_label("Status").select_option("skipped")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator(".build-row")).to_have_count(1)
        expect(page.locator(".build-row")).to_contain_text(f"#{skipped}")
        page.get_by_role("link", name="grid").click()
        expect(page).to_have_url(f"{url}/matrices/1")


def test_a_pasted_report_gives_a_command_or_builds_the_missing_cell(browser, site):
    [wheel] = publish_cell(site, "12.9", "2.10")["wheels"]
    with listening(site) as url, watched_page(browser) as page:

        def paste(text):
            page.goto(f"{url}/fit")
            page.get_by_label("Paste the output").fill(f"```\n{text}```")
            page.get_by_role("button", name="Find my wheel").click()

        paste(report())
        expect(page.locator("#machine")).to_contain_text("torch 2.10.0+cu129")
        expect(page.get_by_text("pip install")).to_contain_text(wheel["sha256"])

        paste(report("2.11.0+cu129"))
        expect(page.get_by_text("built against torch 2.10, and you have torch 2.11.0+cu129")).to_be_visible()
        page.get_by_role("link", name="Sign in to build it").click()
        sign_in(page)
        expect(page.get_by_label("Frameworks to compile against")).to_have_value("torch==2.11")

        paste(report("2.11.0+cu129"))
        page.get_by_role("button", name="Build it").click()
        expect(page.get_by_text("Python 3.12, CUDA 12.9 · torch 2.11")).to_be_visible()
        assert [build["id"] for build in site.admin.get("/api/v1/builds?status=queued").json()["builds"]] == [2]
