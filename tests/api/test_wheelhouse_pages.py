"""The wheelhouse pages, without a browser."""

import re
from html import unescape

import pytest

from support.service import Site
from support.wheelhouse_samples import MISSING_HEADER, SMALL_SET, add_ended_wheelhouses, conclude, fail, package
from support.wheelhouse_worker import ask_for, plan, states, wheelhouse
from wheelyard.core.errors import InputError
from wheelyard.core.limits import MOST_DRAWN_PACKAGES
from wheelyard.service.wheelhouses import plans

pytestmark = pytest.mark.slow

MARKUP = "<img/src=x>\"'&{{7}}"


def post(browser, path="/wheelhouses", files=None, **fields):
    """A browser sends a file field in which nothing was chosen, too."""
    return browser.post(path, data={"csrf": browser.csrf, **fields}, files=files or {"upload": ("", b"")})


def text_of(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", page.text)).split())


def buttons(page):
    return re.findall(r">(Cancel|Ask again|Pin|Unpin|Delete|Retry)</button>", page.text)


def test_the_form_passes_on_every_field_and_a_double_click_asks_once(site):
    text = '[project]\nname = "app"\nversion = "1"\noptional-dependencies.web = ["b"]\n[dependency-groups]\ndev = ["c"]'
    fields = {"file": "pyproject.toml", "python": "3.13", "names": "B, c", "extras": "web", "groups": "dev"}
    browser = site.browser()
    assert {post(browser, requirements=text, key="k", **fields).url.path for _ in range(2)} == {"/wheelhouses/1"}
    row, upload, _ = plans.read_request(site.claim())
    assert (row.python, row.from_source) == ("3.13", ["b", "c"])
    assert (upload.files, upload.extras, upload.groups) == ({"pyproject.toml": text}, ["web"], ["dev"])


def test_pasted_text_may_be_as_large_as_an_upload(site):
    text = f"# {'x' * 1000}\n" * 1100 + "demo"
    assert post(site.browser(), requirements=text).url.path == "/wheelhouses/1"
    assert site.admin.post("/api/v1/wheelhouses", files={"requirements": (None, text)}).status_code == 202


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"requirements": " \r\n"}, "There are no requirements."),
        ({"requirements": "\r\ndemo\r\nb >< 1"}, "line 3 of requirements.txt"),
        ({"requirements": "demo", "from_source": "names"}, "No package is named"),
        ({"requirements": "demo", "names": "a==1"}, "'a==1' is not the name of a package."),
        ({"requirements": "demo", "files": {"included": ("b.txt", b"\xe9")}}, "'b.txt' is not UTF-8 text"),
    ],
)
def test_a_refused_form_says_why_and_keeps_the_text(site, fields, said):
    refused = post(site.browser(), **fields)
    assert refused.status_code == 422
    assert said in text_of(refused)
    assert ">\n" + fields["requirements"].replace("\r", "") + "</textarea>" in unescape(refused.text)
    assert site.claim() is None


def test_a_failure_has_its_diagnosis_and_all_that_it_holds_back(site):
    ask_for(site)
    plan(site, *SMALL_SET, package("plugin", [], ["solver"]))
    failed = fail(site, "tidelib")
    conclude(site)
    page = site.browser().get("/wheelhouses/1")
    for said in ("Missing header: tide.h", MISSING_HEADER.error, "Holds back solver, plugin", "Held back (2)"):
        assert said in text_of(page)
    assert f'href="/builds/{failed}?line=1#L1"' in page.text
    build_page = site.browser().get(f"/builds/{failed}")
    assert 'href="/wheelhouses/1"' in build_page.text
    assert buttons(build_page) == ["Pin"]


def test_every_link_leads_to_a_page_or_a_file(site):
    browser = site.browser()
    pages = [browser.get(path).text for path in (*add_ended_wheelhouses(site).values(), "/builds/5", "/wheels/1")]
    links = {unescape(link) for page in pages for link in re.findall(r'<a [^>]*href="([/h][^"#]*)', page)}
    assert any(link.endswith("/solver-1.0-py3-none-any.whl") for link in links)
    # The sample's published packages have no files to put into these.
    links = {link for link in links if not link.endswith(("/archive", "/pylock.toml", "/requirements.txt"))}
    assert [link for link in links if browser.get(link).status_code != 200] == []


def test_the_overviews_link_to_the_queue_shows_a_wheelhouses_builds(site):
    ask_for(site)
    plan(site, *SMALL_SET)
    browser = site.browser()
    [link] = re.findall(r'href="([^"]+)">Show the queue', browser.get("/overview").text)
    assert "tidelib 1.0 #2 wheelhouse #1" in text_of(browser.get(unescape(link)))


def test_cancel_ask_again_pin_and_delete(site):
    browser = site.browser()
    ask_for(site)
    plan(site, *SMALL_SET)
    assert buttons(post(browser, "/wheelhouses/1/cancel")) == ["Ask again", "Pin", "Delete"]
    assert (wheelhouse(site)["status"], states(site)["tidelib"]) == ("cancelled", "waiting")
    for _ in range(2):
        assert "Waiting for a worker" in post(browser, "/wheelhouses/1/retry").text
    assert len(wheelhouse(site)["tasks"]) == 2
    assert post(browser, "/wheelhouses/1/delete", confirmed="yes").status_code == 409
    post(browser, "/wheelhouses/1/cancel")
    assert "Unpin" in buttons(post(browser, "/wheelhouses/1/pin", pinned="yes"))
    assert "Pin" in buttons(post(browser, "/wheelhouses/1/pin", pinned=""))
    assert "Delete wheelhouse #1?" in post(browser, "/wheelhouses/1/delete").text
    assert "No wheelhouses yet" in post(browser, "/wheelhouses/1/delete", confirmed="yes").text
    assert "There is no wheelhouse 1." in browser.get("/wheelhouses/1").text
    assert "Wheelhousedeleted" in text_of(browser.get("/builds/2"))


@pytest.mark.parametrize(
    ("role", "needed", "offered", "may_make"),
    [("read", "build", [], False), ("build", "admin", ["Ask again"], False), ("build", "build", ["Ask again"], True)],
)
def test_a_role_is_offered_only_what_it_may_do(tmp_path, role, needed, offered, may_make):
    site = Site(tmp_path, wheelhouse_role=needed)
    site.add_project()
    site.admin.post(f"/api/v1/wheelhouses/{ask_for(site)}/cancel")
    browser = site.browser(site.token("someone", role))
    assert buttons(browser.get("/wheelhouses/1")) == offered
    assert ("Make a wheelhouse" in browser.get("/wheelhouses").text) == may_make
    assert post(browser, requirements="demo").status_code == (200 if may_make else 403)


def test_what_users_and_packages_say_stays_text(site):
    browser, said = site.browser(), dict.fromkeys(("version", "why", "source"), MARKUP)
    fields = dict.fromkeys(("requirements", "file", "names", "extras", "included_name", "included_text"), MARKUP)
    pages = [post(browser, **fields)]
    ask_for(site, file=MARKUP.replace("/", " "))
    broken = package(MARKUP, [], [], **said).failed_with(InputError("bad", MARKUP, MARKUP))
    plan(site, broken, package("user", [MARKUP], [MARKUP]))
    site.claim().finish(InputError("conflict", f"{MARKUP}\n{MARKUP}", MARKUP))
    for page in (*pages, *map(browser.get, ("/wheelhouses", "/wheelhouses/1", "/builds/1", "/builds/2"))):
        assert "&lt;img" in page.text, page.url
        assert not re.search("<img.src=x", page.text), page.url


def test_a_set_too_large_to_draw_still_has_its_table(site):
    ask_for(site)
    plan(site, *(package(f"p{number}") for number in range(MOST_DRAWN_PACKAGES + 1)))
    shown = text_of(site.browser().get("/wheelhouses/1"))
    assert "too large for a graph" in shown
    assert f"To install ({MOST_DRAWN_PACKAGES + 1})" in shown
