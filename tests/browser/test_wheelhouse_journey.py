"""A wheelhouse in a browser, from its form to its deletion. The test acts as the worker."""

import pytest
from playwright.sync_api import expect

from support.browser import check_page, watched_page
from support.projects import write
from support.service import listening
from support.stack import TOKEN
from support.wheelhouse_samples import MISSING_HEADER, SMALL_SET, conclude, fail
from support.wheelhouse_worker import build, plan
from wheelyard.service.wheelhouses import plans

pytestmark = pytest.mark.slow


def open_form(page, url):
    page.goto(f"{url}/wheelhouses/new")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Paste the requirements")).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def node(page, name):
    return page.locator(".node", has=page.get_by_role("button", name=name))


def test_a_bad_line_of_an_upload_is_mended_in_the_form_with_no_script(browser, site, tmp_path):
    folder = write(tmp_path / "upload", {"prod.txt": "-r base.txt\n", "base.txt": "\ncharts\nsolver >< 1\n"})
    with listening(site) as url, watched_page(browser, java_script_enabled=False) as page:
        open_form(page, url)
        page.get_by_label("Or upload the file").set_input_files(folder / "prod.txt")
        page.get_by_label("Files that it includes").set_input_files(folder / "base.txt")
        page.get_by_role("radio", name="Everything").check()
        press(page, "Make the wheelhouse")
        expect(page.get_by_role("alert")).to_contain_text("line 3 of base.txt")
        included = page.get_by_role("group", name="Included file 1").locator("textarea")
        expect(included).to_have_value("\ncharts\nsolver >< 1\n")
        included.fill("solver")
        press(page, "Make the wheelhouse")
        expect(page.locator("h1")).to_contain_text("prod.txt #1")
        row, upload, _ = plans.read_request(site.claim())
        assert (row.from_source, upload.files) == (["all"], {"prod.txt": "-r base.txt\n", "base.txt": "solver"})
        press(page, "Cancel")
        expect(page.locator("h1")).to_contain_text("cancelled")


@pytest.mark.long
def test_the_graph_follows_a_failure_and_the_second_try(browser, site):
    with listening(site) as url, watched_page(browser) as page:
        open_form(page, url)
        page.get_by_label("Paste the requirements").fill("harbour")
        press(page, "Make the wheelhouse")
        expect(page.get_by_text("Waiting for a worker")).to_be_visible()
        plan(site, *SMALL_SET)
        claim = site.claim()
        expect(node(page, "tidelib")).to_contain_text("building")
        expect(node(page, "solver")).to_contain_text("waiting")

        press(page, "tidelib")
        page.mouse.move(0, 0)
        fail(site, "tidelib", claim=claim)
        conclude(site)
        expect(page.get_by_role("alert")).to_contain_text("tidelib 1.0 could not be built")
        expect(node(page, "solver")).to_contain_text("held back")
        expect(page.get_by_role("table", name="Failed")).to_contain_text(MISSING_HEADER.error)
        # The update has kept the choice.
        expect(page.get_by_role("button", name="tidelib", pressed=True)).to_be_focused()
        expect(page.locator(".node.lit button")).to_have_text(["solver", "tidelib", "backend"])
        check_page(page)
        page.keyboard.press("Escape")
        expect(page.locator(".node.lit")).to_have_count(0)
        node(page, "tidelib").get_by_role("link").click()
        page.get_by_role("link", name="#1", exact=True).click()

        press(page, "Ask again")
        expect(page.get_by_text("Waiting for a worker")).to_be_visible()
        plan(site, *SMALL_SET)
        build(site, "tidelib")
        build(site, "solver")
        conclude(site)
        expect(page.get_by_role("region", name="Install it")).to_contain_text(f"{url}/index/wheelhouse/1/simple/")
        expect(page.locator(".node .state")).to_have_text(["ready"] * len(SMALL_SET))

        press(page, "Delete")
        press(page, "Delete it")
        expect(page.get_by_text("No wheelhouses yet")).to_be_visible()
