import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import check_page, watched_page
from support.grids import report
from support.service import listening
from support.showcase import ADDED, add_steps, restart_for_each, showcase
from support.stack import TOKEN

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("width", "scheme"),
    [
        (375, "dark"),
        *(pytest.param(*rest, marks=pytest.mark.long) for rest in [(1280, "light"), (1280, "dark"), (375, "light")]),
    ],
)
def test_every_page_is_accessible_and_fits(browser, tmp_path, scheme, width):
    """With SCREENSHOTS=folder, this also saves a screenshot of each page."""
    site, paths = showcase(tmp_path)
    with (
        listening(site) as url,
        watched_page(browser, color_scheme=scheme, viewport={"width": width, "height": 720}) as page,
    ):

        def look(name):
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)
            check_page(page)

        page.goto(f"{url}/sign-in")
        page.keyboard.type(TOKEN)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        for name, path in paths.items():
            page.goto(url + path)
            if name == "docs":
                page.locator("summary").first.click()
            look(name)
        for python in ("3.12", "3.9"):
            page.goto(f"{url}/fit?distribution=tidewater")
            page.get_by_label("Python version").fill(python)
            page.get_by_label("System").fill("Ubuntu 22.04")
            page.get_by_role("button", name="Find my wheel").click()
            look(f"fit-{python}")
        page.goto(f"{url}/fit?distribution=sparseops")
        page.get_by_label("Paste the output").fill(report("2.11.0+cu129"))
        page.get_by_role("button", name="Find my wheel").click()
        look("fit-missing")


@pytest.mark.long
def test_a_log_of_a_million_lines_stays_usable(browser, site):
    build_id = site.queue()
    claim = site.claim()
    add_steps(site, build_id, "build", "running")
    before = site.admin.get(f"/api/v1/builds/{build_id}/log").text.count("\n")
    site.say(claim, *(f"compiling unit {number}." for number in range(before + 1, 1_000_001)))
    with listening(site) as url, watched_page(browser) as page:
        page.goto(f"{url}/builds/{build_id}")
        expect(page.locator("#L1000000")).to_be_in_viewport()
        site.say(claim, *(f"more {number}" for number in range(20_000)))
        expect(page.locator("#L1020000")).to_be_in_viewport()

        page.get_by_label("Search the log").fill("UNIT 654321.")
        page.keyboard.press("Enter")
        page.locator(".match").click()
        expect(page.locator(".line.chosen")).to_contain_text("compiling unit 654321.")
        expect(page.get_by_label("Follow")).not_to_be_checked()
        site.say(claim, "the last word")
        expect(page.locator("#L1020001")).to_be_attached()
        expect(page.locator("#L654321")).to_be_in_viewport()
        assert page.locator(".line").count() < 3000

        link = page.url
        page.goto("about:blank")
        page.goto(link)
        expect(page.locator("#L654321")).to_be_in_viewport()
        page.get_by_role("link", name="Show the first").first.click()
        expect(page.locator("#step-1-build .line").first).to_contain_text("==> build")


def test_a_build_that_restarts_while_it_is_watched_shows_each_line_once(browser, site):
    build_id, claim = site.queue(), site.claim()
    with listening(site) as url, watched_page(browser) as page:
        page.goto(f"{url}/builds/{build_id}")
        restart_for_each(site, claim, ADDED[:1], after_failure=expect(page.locator("#step-1-build")).to_be_visible)
        expect(page.locator("#step-1-build-2")).to_be_visible()
        expect(page.locator("#step-1-build")).to_contain_text("before a restart")
        expect(page.locator("#step-1-build .line").first).to_be_hidden()
        expect(page.locator("#added")).to_contain_text("openblas")
        log = site.admin.get(f"/api/v1/builds/{build_id}/log").text
        assert page.locator(".line > a").all_text_contents() == [str(n + 1) for n in range(log.count("\n"))]


@pytest.mark.long
def test_choosing_a_project_loads_its_refs_and_the_build_list_updates_live(browser, tmp_path):
    site, _ = showcase(tmp_path)
    with listening(site) as url, watched_page(browser) as page:
        page.goto(f"{url}/builds/new")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.get_by_label("Project").select_option("tidewater")
        expect(page.get_by_label("Branch or tag")).to_contain_text("v1.2.0")

        page.goto(url)
        page.get_by_label("Status").select_option("queued")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator(".build-row")).to_have_count(1)
        site.queue("fernlog")
        expect(page.locator(".build-row")).to_have_count(2)
        assert "status=queued" in page.url
