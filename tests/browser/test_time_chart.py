from datetime import timedelta

import pytest
from playwright.sync_api import expect

from support.browser import check_page, watched_page
from support.service import listening
from support.showcase import TIMINGS, add_steps, note
from wheelyard.core.errors import BuildFailedError

pytestmark = pytest.mark.long


def test_proportional_bars_appear_when_a_watched_build_ends(browser, site):
    build_id, claim = site.queue(), site.claim()
    add_steps(site, build_id, "build", "failed", seconds=200)
    with claim.writing() as (_, build):
        build.created_at -= timedelta(seconds=40)
    note(site, claim, timings=TIMINGS)
    with listening(site) as url, watched_page(browser) as page:
        page.goto(f"{url}/builds/{build_id}")
        expect(page.locator("#timings")).to_have_count(0)
        claim.finish(BuildFailedError("build-failed", "It failed.", "See the log."))

        def width(row):
            return page.locator("#timings").get_by_role("row", name=row).locator("rect").bounding_box()["width"]

        whole = width("build 2 min 40 s")
        assert width("in the queue 40 s") / whole == pytest.approx(40 / 160, abs=0.01)
        assert width("build: compile") / whole == pytest.approx(96.2 / 160, abs=0.01)
        assert width("kernels.cu") / width("harmonics.cc") == pytest.approx(0.5, abs=0.01)
        expect(page.get_by_role("row", name="io.c cached")).to_be_visible()
        check_page(page)
