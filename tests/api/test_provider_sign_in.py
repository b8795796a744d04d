"""Sign-in through a stand-in for the provider. tests/browser/test_sign_in_at_gitea.py uses a real one."""

import re
import socket
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from sqlmodel import select

from support.providers import CLIENT_SECRET, Provider, new_key
from support.service import Site, problem
from wheelyard.service.access import provider as provider_module
from wheelyard.service.access.tokens import hash_secret
from wheelyard.service.database.tables import PersonSessionRow, now

pytestmark = pytest.mark.slow

ROLES = "staff=read, devs=build:demo, leads=admin:demo, leads=build:other, ops=admin"


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def open_site(tmp_path, provider):
    """Each call starts another API process on the same database."""
    return lambda **settings: Site(tmp_path, host="0.0.0.0", **{**provider.settings, "oidc_roles": ROLES, **settings})


def leave_for_provider(browser, back="/projects"):
    response = browser.get("/sign-in/provider", params={"next": back}, follow_redirects=False)
    assert response.status_code == 303, response.text
    return response.headers["location"]


def sign_in(site, provider, back="/projects", **claims):
    """Return a browser that went to the provider and back. Its `page` is the response at which it ended."""
    browser = site.client()
    browser.page = browser.get(provider.approve(leave_for_provider(browser, back), **claims))
    browser.headers["X-CSRF-Token"] = hash_secret(f"csrf {browser.cookies.get('wheelyard_8000')}")
    return browser


def alert(response, status):
    assert response.status_code == status, response.text
    assert "wheelyard_8000" not in response.cookies
    return re.search(r'role="alert">(.*)', response.text)[1]


def moved(browser, site):
    other = site.client()
    other.cookies, other.headers = browser.cookies, browser.headers
    return other


def test_groups_give_roles_on_the_service_and_on_single_projects(open_site, provider):
    site = open_site()
    for name in ("demo", "other", "third"):
        site.add_project(name)

    def powers(browser):
        asked = (
            lambda name: browser.get(f"/api/v1/projects/{name}"),
            lambda name: browser.post("/api/v1/builds", json={"project": name, "python": "3.12"}),
            lambda name: browser.patch(f"/api/v1/projects/{name}", json={}),
        )
        levels = [sum(ask(name).is_success for ask in asked) for name in ("demo", "other", "third")]
        listed = [project["name"] for project in browser.get("/api/v1/projects").json()["projects"]]
        assert len(listed) == sum(map(bool, levels))
        return [*levels, browser.get("/api/v1/tokens").is_success]

    assert powers(sign_in(site, provider, groups=["staff", "unlisted"])) == [1, 1, 1, False]
    assert powers(sign_in(site, provider, groups="devs")) == [2, 0, 0, False]
    assert powers(sign_in(site, provider, groups=["leads", "devs", "staff"])) == [3, 2, 1, False]
    assert powers(sign_in(site, provider, groups=["ops", "devs"])) == [3, 3, 3, True]
    assert site.build(1)["requested_by"] == "@dev"
    lead = sign_in(site, provider, groups=["leads", "staff"])
    assert "'@dev'" in problem(lead.patch("/api/v1/projects/demo", json={"source": "/srv/x"}), 403)["detail"]


def test_a_person_in_no_listed_group_is_told_so(open_site, provider):
    site = open_site()
    assert "Your groups are: &lt;b&gt;, guests" in alert(sign_in(site, provider, groups=["<b>", "guests"]).page, 403)
    assert "none of your groups in the claim" in alert(sign_in(site, provider).page, 403)
    entry = site.admin.get("/api/v1/audit").json()["entries"][0]
    assert [entry[name] for name in ("actor", "action", "outcome", "code")] == ["@dev", "sign-in", "refused", "no-role"]


def test_another_process_finishes_a_sign_in_and_applies_its_own_settings(open_site, provider):
    browser = open_site().client()
    first_tab, second_tab = leave_for_provider(browser, "/tokens?q=a b"), leave_for_provider(browser, "//x.invalid")
    browser = moved(browser, site := open_site())
    assert browser.get(provider.approve(second_tab, groups=["ops"])).url == "http://localhost:8000/"
    assert browser.get(provider.approve(first_tab, groups=["ops"])).status_code == 200
    assert list(browser.cookies) == ["wheelyard_8000"]

    def status(**settings):
        return moved(browser, open_site(**settings)).get("/api/v1/tokens").status_code

    assert status(oidc_roles="ops=build") == 403
    assert status(oidc_roles="staff=admin") == status(oidc_issuer=f"{provider.url}/another") == 401
    with site.service.db.writing() as session:
        for row in session.exec(select(PersonSessionRow)):
            row.created_at = now() - timedelta(hours=12, seconds=1)
    assert (status(), status(oidc_session_hours=13)) == (401, 200)


def test_a_session_ends_when_the_person_or_an_admin_signs_it_out(open_site, provider):
    site = open_site()
    first, second, third = (sign_in(site, provider, groups=["staff", "devs"]) for _ in range(3))
    copy = site.client()
    copy.cookies = dict(first.cookies)
    first.post("/sign-out")
    assert [each.get("/api/v1/builds").status_code for each in (copy, second)] == [401, 200]
    [person] = site.admin.get("/api/v1/people").json()["people"]
    assert (person["name"], person["roles"]) == ("@dev", ["read", "build:demo"])
    assert site.admin.post("/api/v1/people/dev/sign-out").json() == person
    assert [each.get("/api/v1/builds").status_code for each in (second, third)] == [401, 401]
    problem(site.admin.post("/api/v1/people/@dev/sign-out"), 404)


def test_an_id_token_that_is_not_for_this_sign_in_is_refused(open_site, provider):
    site = open_site()
    for wrong in (
        *({"nonce": nonce} for nonce in ("another", None)),
        {"aud": "another"},
        {"aud": "another", "azp": "wheelyard"},
        {"iss": f"{provider.url}/another"},
        {"exp": 1},
        {"sub": None},
    ):
        assert "cannot be used" in alert(sign_in(site, provider, groups=["ops"], **wrong).page, 502), wrong
    provider.signing_key = new_key()
    assert "signature" in alert(sign_in(site, provider, groups=["ops"]).page, 502)
    provider.key = provider.signing_key
    assert sign_in(site, provider, groups=["ops"]).page.url.path == "/projects"


def test_the_way_back_works_once_and_only_in_the_browser_that_left(open_site, provider):
    site = open_site()
    browser, other = site.client(), site.client()
    leave_for_provider(other)
    back = provider.approve(leave_for_provider(browser), groups=["ops"])
    assert "another browser" in alert(other.get(back), 422)
    assert browser.get(back).status_code == 200
    assert "finished already" in alert(browser.get(back), 422)
    state = parse_qs(urlsplit(leave_for_provider(other)).query)["state"][0]
    assert "access_denied" in alert(other.get(f"/sign-in/callback?state={state}&error=access_denied"), 403)


@pytest.mark.long
def test_providers_that_differ_in_claims_scopes_and_client_authentication(open_site, provider):
    def scope(site):
        return parse_qs(urlsplit(leave_for_provider(site.client())).query)["scope"][0]

    site = open_site(oidc_groups_claim="realm.roles")
    assert scope(site) == "openid profile email"
    provider.metadata = {
        "scopes_supported": ["groups"],
        "token_endpoint_auth_methods_supported": ["client_secret_post"],
    }
    assert (scope(site), scope(open_site(oidc_scopes="roles"))) == ("openid profile email groups", "openid roles")
    provider.userinfo = {"realm": {"roles": ["ops"]}, "email": "dev@example.invalid"}
    assert "dev@example.invalid" in sign_in(site, provider, preferred_username=None).page.text
    provider.userinfo["sub"] = "another"
    alert(sign_in(site, provider).page, 502)

    site = open_site(oidc_groups_claim="email", oidc_roles="dev@example.invalid=read")
    assert sign_in(site, provider, email="dev@example.invalid", email_verified=True).page.status_code == 200
    alert(sign_in(site, provider, email="dev@example.invalid", email_verified=False).page, 403)


@pytest.mark.long
def test_a_provider_that_answers_wrongly_gives_a_clear_page(open_site, provider):
    assert "invalid_client" in alert(sign_in(open_site(oidc_client_secret="wrong"), provider).page, 502)
    site = open_site()
    for path in ("/.well-known/openid-configuration", "/token", "/keys", "/userinfo"):
        for reply in ((503, b"<html>"), (404, b""), (200, b"<html>"), (200, []), (200, {})):
            provider.replies = {path: reply}
            page = site.client().get("/sign-in/provider") if "known" in path else sign_in(site, provider).page
            assert provider.url in alert(page, 502), (path, reply)
            assert CLIENT_SECRET not in page.text


def test_tokens_and_sessions_work_while_the_provider_is_down(open_site, provider, monkeypatch):
    browser = sign_in(open_site(), provider, groups=["staff"])
    provider.stop()
    site = open_site()
    assert "is not available" in alert(site.client().get("/sign-in/provider"), 502)
    assert [each.get("/projects").status_code for each in (moved(browser, site), site.admin, site.browser())] == [
        200
    ] * 3
    monkeypatch.setattr(provider_module, "PROVIDER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site = open_site(oidc_issuer=f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "no answer in 0.1 seconds" in alert(site.client().get("/sign-in/provider"), 502)


def test_the_way_back_has_the_public_url(open_site):
    browser = open_site(public_url="https://wheels.example.test/yard").client()
    response = browser.get("/sign-in/provider", follow_redirects=False)
    asked = parse_qs(urlsplit(response.headers["location"]).query)
    assert asked["redirect_uri"] == ["https://wheels.example.test/yard/sign-in/callback"]
    assert {"httponly", "secure", "path=/yard/sign-in/callback"} <= set(
        response.headers["set-cookie"].lower().split("; ")
    )
