"""Gitea is the OpenID Connect provider. Its groups are named ORGANISATION and ORGANISATION:TEAM."""

import os
import re
import secrets
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from support.browser import check_page
from support.commands import PATIENCE_SECONDS, Wheelyard, wait_for
from support.gitea import Gitea
from support.projects import commit, write
from support.servers import free_port

pytestmark = pytest.mark.long

PASSWORD = secrets.token_hex(16)
TEAMS = {"developer": "developers", "operator": "operators", "visitor": "visitors"}
ROLES = "yard:developers=build:demo, yard:operators=admin"


def register(gitea, url):
    """Add a user in each team, and Wheelyard as an application. Return Wheelyard's settings."""
    headers = {"Authorization": f"token {gitea.token}"}
    with httpx.Client(base_url=f"{gitea.url}/api/v1", headers=headers, timeout=PATIENCE_SECONDS) as api:
        api.post("/orgs", json={"username": "yard", "visibility": "private"}).raise_for_status()
        for user, team in TEAMS.items():
            account = {"user_name": user, "email": f"{user}@example.invalid", "password": PASSWORD, "retype": PASSWORD}
            httpx.post(f"{gitea.url}/user/sign_up", data=account, timeout=PATIENCE_SECONDS)
            made = api.post("/orgs/yard/teams", json={"name": team, "permission": "read", "units": ["repo.code"]})
            api.put(f"/teams/{made.json()['id']}/members/{user}").raise_for_status()
        application = {"name": "Wheelyard", "redirect_uris": [f"{url}/sign-in/callback"], "confidential_client": True}
        client = api.post("/user/applications/oauth2", json=application).raise_for_status().json()
    return {"oidc_issuer": gitea.url, **{f"oidc_{name}": client[name] for name in ("client_id", "client_secret")}}


@contextmanager
def serving(wheelyard, url):
    def answers():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/sign-in").is_success

    with wheelyard.start("serve", "--port", urlsplit(url).port, stdout=None, stderr=None) as process:
        try:
            wait_for(answers)
            yield
        finally:
            process.terminate()


def sign_in(browser, address, user):
    # Reading needs no role on loopback, unless the request came through a proxy.
    page = browser.new_context(extra_http_headers={"Via": "1.1 proxy"}).new_page()
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    # Gitea's scripts and styles take seconds to load, and its forms work without them.
    page.route("**/assets/**", lambda route: route.abort())
    page.goto(address)
    page.get_by_role("link", name="Sign in with 127.0.0.1").click()
    page.locator("#user_name").fill(user)
    page.locator("#password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Authorize Application").click()
    return page


def look(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
    check_page(page)


def test_a_person_signs_in_is_refused_what_the_role_forbids_and_is_in_the_audit_log(browser, tmp_path):
    (tmp_path / "gitea").mkdir()
    commit(write(tmp_path / "app", {"setup.py": ""}))
    # Not 127.0.0.1, so that the provider is another site to the browser.
    url = f"http://localhost:{free_port()}"
    with ExitStack() as provider:
        gitea = provider.enter_context(Gitea(tmp_path / "gitea"))
        wheelyard = Wheelyard(tmp_path, "bubblewrap")
        wheelyard.settings |= {"public_url": url, "oidc_roles": ROLES, **register(gitea, url)}
        for name in ("demo", "other"):
            assert wheelyard.run("project", "add", name, tmp_path / "app").code == 0
        with serving(wheelyard, url):
            developer = sign_in(browser, f"{url}/builds/new", "developer")
            developer.get_by_role("button", name="Queue").click()
            expect(developer.get_by_text("by @developer")).to_be_visible()
            assert developer.goto(f"{url}/projects/other").status == 404
            developer.goto(f"{url}/builds/new")
            form = {"csrf": developer.locator("[name=csrf]").input_value()}
            assert developer.request.post(f"{url}/projects/demo/recipe", form=form).status == 403
            assert developer.goto(f"{url}/tokens").status == 403
            expect(developer.get_by_text("This needs the role admin")).to_be_visible()
            look(developer, "refused")

            visitor = sign_in(browser, url, "visitor")
            expect(visitor.get_by_role("alert")).to_contain_text("Your groups are: yard, yard:visitors")
            look(visitor, "no-role")

            operator = sign_in(browser, f"{url}/audit", "operator")
            expect(operator.locator("#entries li").nth(1)).to_contain_text("refused: no-role")
            look(operator, "audit")
            operator.get_by_role("link", name="@developer").first.click()
            expect(operator.locator("#entries li")).to_contain_text(
                [
                    re.compile(r"list-tokens.*refused: role-too-low", re.DOTALL),
                    re.compile(r"change-project\s+on project demo.*refused: role-too-low", re.DOTALL),
                    re.compile(r"queue-builds\s+on \w+ 1\s+of project demo.*done", re.DOTALL),
                    re.compile(r"sign-in.*done", re.DOTALL),
                ]
            )

            provider.close()
            operator.get_by_role("link", name="Tokens", exact=True).click()
            operator.get_by_role("link", name="People").click()
            look(operator, "people")
            assert re.search(r"@developer +build:demo", wheelyard.run("people", "list").stdout)
            assert "@visitor (person)" in wheelyard.run("audit", "--action", "sign-in").stdout
            operator.get_by_role("button", name="End the sessions of @developer").click()
            expect(operator.get_by_text("@developer")).to_have_count(0)
            developer.goto(url)
            developer.get_by_role("link", name="Sign in with 127.0.0.1").click()
            expect(developer.get_by_role("alert")).to_contain_text("is not available")
            look(developer, "provider-down")
            assert wheelyard.run("people", "sign-out", "@operator").stdout == "Signed @operator out.\n"
            operator.reload()
            expect(operator.get_by_role("heading", name="Sign in")).to_be_visible()
