"""End-to-end use of the dashboard, against the real stack."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import check_page, watched_page
from support.commands import HOST_PYTHON, pip, run, run_in_shell
from support.projects import commit, git, scripted_project
from support.stack import WAIT_FOR_RELEASE
from wheelyard.core.files import sha256_of

pytestmark = pytest.mark.sandbox

SCRIPT = f"""
files["six.py"] = "import idna; origin = 'ours'"
print("[ 40%] Building", flush=True)
{WAIT_FOR_RELEASE}
print("\\x1b[32mreleased, and going on\\x1b[0m", flush=True)
"""


def test_from_signing_in_to_an_installed_wheel(stack, page, browser, tmp_path, host_venv):
    # The package index has a `six` of this very version, and it is installed already.
    pip(host_venv, "install", "six==1.16.0")
    repository = scripted_project(tmp_path / "namesake", name="six", version="1.16.0")
    commit(repository)
    git(repository, "switch", "-c", "feature/x")
    commit(scripted_project(repository, SCRIPT, name="six", version="1.16.0", depends=["idna"]), "Say <b>hello</b>")
    git(repository, "switch", "main")
    other_python = "3.13" if HOST_PYTHON == "3.12" else "3.12"
    stack.start(slots=2)

    page.goto(re.search(r"Sign in: +(\S+)", stack.output)[1])
    check_page(page)
    page.get_by_role("link", name="Add a project").click()
    page.get_by_label("Source").fill(repository.as_uri())
    page.keyboard.press("Enter")
    page.get_by_label("Recipe text").fill("[test]\ncomand = 'true'")
    page.get_by_role("button", name="Save recipe").click()
    expect(page.get_by_role("alert")).to_contain_text("Line 2: unknown key")
    check_page(page)
    page.get_by_label("Recipe text").fill("[test]\ncommand = 'python -c \"import six\"'")
    page.get_by_role("button", name="Save recipe").click()
    expect(page.get_by_text("saved", exact=True)).to_be_visible()

    page.get_by_role("link", name="Queue a build").click()
    page.get_by_label("Branch or tag").select_option("feature/x")
    for python in (HOST_PYTHON, other_python):
        page.get_by_label(python, exact=True).set_checked(True)
    check_page(page)
    page.get_by_role("button", name="Queue").click()
    expect(page.locator("td .status.running")).to_have_count(2)
    check_page(page)
    ids = {build["python"]: build["id"] for build in stack.http.get("/api/v1/builds").json()["builds"]}

    page.get_by_role("link", name=f"#{ids[other_python]}").click()
    expect(page.get_by_text("waiting to be released")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    page.get_by_role("link", name="grid").click()
    page.get_by_role("link", name=f"#{ids[HOST_PYTHON]}").click()
    expect(page.get_by_text("waiting to be released")).to_be_in_viewport()
    expect(page.locator(".outlook")).to_contain_text("build, 40%")
    expect(page.get_by_text("Say <b>hello</b>")).to_be_visible()
    check_page(page)
    page.evaluate("window.notReloaded = true")
    stack.release(ids[HOST_PYTHON])
    expect(page.locator(".line .c2")).to_have_text("released, and going on")
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert page.evaluate("window.notReloaded")
    shown = page.locator(".line > a").all_text_contents()
    assert shown == [str(number) for number in range(1, stack.log(ids[HOST_PYTHON]).count("\n") + 1)]

    page.get_by_role("link", name="Artifacts").click()
    check_page(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert sha256_of(download.value.path()) == page.locator("dt:text('SHA-256') + dd code").text_content()
    page.get_by_role("button", name="Copy the install command").click()
    run_in_shell(host_venv, page.evaluate("navigator.clipboard.readText()"))
    assert run(host_venv, "-c", "import six; print(six.origin, six.idna.__name__)") == "ours idna"

    with watched_page(browser, java_script_enabled=False, storage_state=page.context.storage_state()) as plain:
        plain.goto(f"{stack.url}/builds/new")
        plain.get_by_role("button", name="Queue").click()
        expect(plain.locator("h1")).to_contain_text("succeeded")
        plain.locator("summary", has_text="publish").click()
        expect(plain.get_by_text("Published six-1.16.0")).to_be_visible()


@pytest.mark.long
def test_a_failed_build_shows_its_cause_and_passes_with_the_fix(stack, page, tmp_path, quickest_sandbox):
    project = scripted_project(
        tmp_path / "app", "import six; print(os.environ['OWN'])", recipe="env.OWN = 'still here'"
    )
    commit(project)
    stack.start(sandbox=quickest_sandbox).add_project(project.as_uri())
    page.goto(re.search(r"Sign in: +(\S+)", stack.output)[1])
    page.goto(f"{stack.url}/builds/new")
    page.get_by_role("button", name="Dry run").click()
    expect(page.get_by_text("Preflight found nothing that would stop this build")).to_be_visible()

    page.goto(f"{stack.url}/builds/new")
    page.get_by_role("button", name="Queue").click()
    expect(page.get_by_role("heading", name="Missing python module: six")).to_be_visible()
    check_page(page)
    page.get_by_role("link", name="Go to line").click()
    expect(page.locator(".line.chosen")).to_contain_text("No module named 'six'")
    page.get_by_text("Debug this build").click()
    lock = page.get_by_role("link", name="lock.json").get_attribute("href")
    assert stack.wheelyard.run("shell", lock, "-c", "echo $OWN", sandbox=quickest_sandbox).stdout == "still here\n"
    page.get_by_role("button", name="Apply and retry").click()
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert stack.http.get("/api/v1/projects/demo").json()["recipe"] == 'inherit = true\nrequires = ["six"]\n'
