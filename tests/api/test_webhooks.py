import base64
import hmac
import json
import time
from urllib.parse import urlencode
from xml.etree import ElementTree

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlmodel import update

from support.service import Site, problem
from wheelyard.core.errors import BuildFailedError
from wheelyard.service.builds.notices import NOTICE
from wheelyard.service.database.tables import CallRow, ProjectRow, now
from wheelyard.service.forges.repositories import Forge
from wheelyard.service.outbox.sending import send_due_calls
from wheelyard.service.triggers.pushes import authenticate

pytestmark = pytest.mark.slow

KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()


def standard(message_id, stamp, body, key=KEY):
    return "v1," + base64.b64encode(hmac.digest(key, f"{message_id}.{stamp}.".encode() + body, "sha256")).decode()


def push(site, style, ref="refs/heads/main", *, secret=SECRET, delivery="1", age=0, project="demo", **fields):
    body = payload = json.dumps({"ref": ref, "after": "a" * 40, **fields}, ensure_ascii=False).encode()
    kind = "application/json"
    if style.endswith(" form"):
        body, kind = urlencode({"payload": payload}).encode(), "application/x-www-form-urlencoded"
    digest = hmac.digest(secret.encode(), payload if style == "gitea form" else body, "sha256").hex()
    stamp = str(int(time.time()) - age)
    gitlab = {"X-Gitlab-Event": "Tag Push Hook" if "tags" in ref else "Push Hook", "Idempotency-Key": delivery}
    signature = standard(delivery, stamp, body, KEY if secret == SECRET else b"other")
    headers = {
        "github": {"X-GitHub-Event": "push", "X-GitHub-Delivery": delivery, "X-Hub-Signature-256": f"sha256={digest}"},
        "gitea": {"X-Gitea-Event": "push", "X-Gitea-Delivery": delivery, "X-Gitea-Signature": digest},
        "gitlab": gitlab | {"X-Gitlab-Token": secret},
        "gitlab signed": gitlab | {"webhook-id": delivery, "webhook-timestamp": stamp, "webhook-signature": signature},
    }[style.removesuffix(" form")]
    url = f"/api/v1/projects/{project}/webhooks/{style.split()[0]}"
    return site.anonymous.post(url, content=body, headers={**headers, "Content-Type": kind})


@pytest.fixture
def hooked(site):
    settings = {
        "webhook_secret": SECRET,
        "push_branches": ["main", "release/*"],
        "push_tags": ["v*"],
        "pythons": ["3.9", "3.13"],
    }
    assert SECRET not in site.admin.patch("/api/v1/projects/demo", json=settings).text
    return site


@pytest.mark.parametrize("style", ["github", "github form", "gitea", "gitea form", "gitlab", "gitlab signed"])
def test_a_push_queues_the_default_matrix_once(hooked, style):
    problem(push(hooked, style, secret="wrong"), 401)
    problem(push(hooked, style, project="unknown"), 401)
    for ignored in (push(hooked, style, "refs/heads/v1"), push(hooked, style, after="0" * 40)):
        assert ignored.status_code == 200
        assert ignored.json()["builds"] == []
    assert push(hooked, style, "refs/heads/release/1.2").json() == push(hooked, style, "refs/heads/release/1.2").json()
    push(hooked, style, "refs/tags/v1.0", delivery="2")
    builds = hooked.admin.get("/api/v1/builds").json()["builds"][::-1]
    assert [(build["ref"], build["python"]) for build in builds] == [
        (ref, python) for ref in ("release/1.2", "v1.0") for python in ("3.9", "3.13")
    ]
    assert builds[0]["requested_by"] == f"{style.split()[0]} push"


def test_a_push_takes_the_recipes_matrix_over_the_projects_settings(hooked):
    recipe = '[matrix]\npython = "3.12"\nagainst = ["torch==2.10", "torch==2.11"]'
    hooked.admin.patch("/api/v1/projects/demo", json={"recipe": recipe, "gpu": [True]})
    builds = push(hooked, "github").json()["builds"]
    assert [(build["python"], build["variant"]) for build in builds] == [
        ("3.12", "cu129-torch2.10"),
        ("3.12", "cu129-torch2.11"),
    ]


def test_a_push_names_its_commit_in_either_hash_and_behind_an_annotated_tag(hooked):
    answers = [
        push(hooked, "gitea", after="b" * 64),
        push(hooked, "github", "refs/tags/v1", delivery="2", head_commit={"id": "c" * 40}),
        push(hooked, "gitlab", "refs/tags/v1", delivery="3", checkout_sha="d" * 40),
    ]
    commits = [{build["commit"] for build in answer.json()["builds"]} for answer in answers]
    assert commits == [{"b" * 64}, {"c" * 40}, {"d" * 40}]
    assert push(hooked, "gitea", delivery="4", after="0" * 64).json()["ignored"] == "The push deleted its ref."
    assert problem(push(hooked, "gitea", delivery="5", after="--all"), 422)["code"] == "bad-commit"


@pytest.mark.slow
def test_the_nesting_of_a_push_is_limited(hooked):
    assert push(hooked, "github form", commits=json.loads("[" * 99 + "]" * 99)).status_code == 202
    refusal = push(hooked, "github form", commits=json.loads("[" * 100 + "]" * 100))
    assert "nested more than 100 levels" in problem(refusal, 422)["detail"]


def test_a_push_of_25_megabytes_is_accepted(hooked):
    assert push(hooked, "github", commits=[{"message": "m" * 25_000_000}]).status_code == 202


@given(st.binary() | st.text("%=+&_ \r\n3D").map(str.encode), st.sampled_from(["", "=", "=_/"]))
def test_giteas_signature_holds_for_any_payload_of_a_form(payload, unescaped):
    project, body = ProjectRow(webhook_secret=SECRET), urlencode({"other": "1", "payload": payload}, safe=unescaped)
    headers = {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}
    headers["x-gitea-signature"] = hmac.digest(SECRET.encode(), payload, "sha256").hex()
    assert authenticate(Forge.GITEA, project, headers, body.encode()) is project


def test_a_full_ref_is_built_as_given_and_found_by_its_short_name(hooked):
    push(hooked, "github", "refs/tags/v1.0")
    assert hooked.claim().build.ref_namespace == "refs/tags/"
    for ref in ("v1.0", "refs/tags/v1.0"):
        assert len(hooked.admin.get("/api/v1/builds", params={"ref": ref}).json()["builds"]) == 2
        assert "building" in hooked.admin.get("/api/v1/projects/demo/badge.svg", params={"ref": ref}).text


def test_a_replayed_signature_and_a_project_without_a_secret_are_refused(hooked):
    problem(push(hooked, "gitlab signed", age=3600), 401)
    hooked.admin.patch("/api/v1/projects/demo", json={"webhook_secret": None})
    problem(push(hooked, "gitlab", secret=""), 401)


def test_a_notification_is_signed_and_retried_until_delivered(site, server):
    problem(site.admin.patch("/api/v1/projects/demo", json={"notify_url": f"{server.url}/hook"}), 422)
    changed = site.admin.patch(
        "/api/v1/projects/demo", json={"notify_url": f"{server.url}/hook", "notify_secret": SECRET}
    )
    assert "/hook" not in changed.text
    assert changed.json()["notify_host"] == "127.0.0.1"
    site.queue()
    site.claim().finish(BuildFailedError("build-failed", "It broke.", "Mend it."))
    server.failures["/hook"] = 1
    with httpx.Client() as client:
        for expected_posts in (1, 2, 2):
            send_due_calls(site.service, client, NOTICE)
            assert len(server.posts) == expected_posts
            with site.service.db.writing() as session:
                session.exec(update(CallRow).where(CallRow.due_at > now()).values(due_at=now()))
    (first, _), (headers, body) = server.posts
    assert headers["webhook-signature"] == standard(first["webhook-id"], headers["webhook-timestamp"], body)
    assert json.loads(body)["event"] == "build.finished"
    assert json.loads(body)["build"]["status"] == "failed"


def test_the_badge_follows_the_newest_matrix_and_is_public_only_by_choice(tmp_path):
    site = Site(tmp_path, host="0.0.0.0")
    site.add_project()
    problem(site.anonymous.get("/api/v1/projects/demo/badge.svg"), 401)
    site.admin.patch("/api/v1/projects/demo", json={"public_badge": True})

    def state(**query):
        badge = site.anonymous.get("/api/v1/projects/demo/badge.svg", params=query)
        return ElementTree.fromstring(badge.text).get("aria-label").removeprefix("wheels: ")

    assert state() == "no builds"
    site.queue(ref="main")
    site.claim().finish(None)
    site.queue(ref="next", python=["3.9", "3.10"])
    assert state() == "building"
    site.claim().finish(BuildFailedError("build-failed", "It broke.", "Mend it."))
    site.claim().finish(None)
    assert state() == "failing"
    assert state(ref="main") == "passing"
