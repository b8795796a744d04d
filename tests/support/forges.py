"""Pull request events as GitHub, Gitea and GitLab send them, with only the fields that matter here."""

import hmac
import json
from datetime import UTC, datetime, timedelta

import httpx

from support.projects import make_wheel
from wheelyard.service.builds.pull_statuses import COMMIT_STATUS
from wheelyard.service.outbox.sending import send_due_calls

SECRET, FORGE_TOKEN = "a-webhook-secret-of-some-length", "a-forge-token"
SETTINGS = {"webhook_secret": SECRET, "forge_token": FORGE_TOKEN, "pull_requests": True}
_GITLAB_ACTIONS = {"opened": "open", "reopened": "reopen", "closed": "close", "synchronize": "update"}


def pull_event(forge, action, commit, second, *, fork=False, number=7, repository="team/demo", branch="feature"):
    time, web = datetime(2026, 1, 15, tzinfo=UTC) + timedelta(seconds=second), f"https://git.example.test/{repository}"
    if forge == "gitlab":
        pull = {"iid": number, "action": _GITLAB_ACTIONS[action], "title": "Go <b>faster</b>", "author_id": 5}
        pull |= {"state": "merged" if action == "closed" else "opened", "updated_at": f"{time:%Y-%m-%d %H:%M:%S} UTC"}
        pull |= {"source_project_id": 1 + fork, "target_project_id": 1, "source_branch": branch}
        pull |= {"last_commit": {"id": commit}, "url": f"{web}/-/merge_requests/{number}"}
        project = {"path_with_namespace": repository, "web_url": web}
        return {"object_attributes": pull, "project": project, "user": {"id": 5, "username": "contributor"}}
    pull = {"number": number, "title": "Go <b>faster</b>", "state": "closed" if action == "closed" else "open"}
    pull |= {"updated_at": f"{time:%Y-%m-%dT%H:%M:%SZ}", "html_url": f"{web}/pull/{number}"}
    pull |= {"head": {"ref": branch, "sha": commit, "repo": {"id": 1 + fork}}, "base": {"repo": {"id": 1}}}
    pull |= {"user": {"login": "contributor"}}
    return {"action": action, "pull_request": pull, "repository": {"full_name": repository, "html_url": web}}


def deliver(site, forge, payload, project="demo"):
    body = json.dumps(payload).encode()
    signature = hmac.digest(SECRET.encode(), body, "sha256").hex()
    headers = {
        "github": {"X-GitHub-Event": "pull_request", "X-Hub-Signature-256": f"sha256={signature}"},
        "gitea": {"X-Gitea-Event": "pull_request", "X-Gitea-Signature": signature},
        "gitlab": {"X-Gitlab-Event": "Merge Request Hook", "X-Gitlab-Token": SECRET},
    }[forge]
    return site.anonymous.post(f"/api/v1/projects/{project}/webhooks/{forge}", content=body, headers=headers)


def send_statuses(site, status=201, reply=""):
    """Send the commit statuses that are due to a forge in this process, and return its requests."""
    requests = []

    def answer(request):
        requests.append(request)
        return httpx.Response(status, text=reply)

    with httpx.Client(transport=httpx.MockTransport(answer)) as client:
        send_due_calls(site.service, client, COMMIT_STATUS)
    return requests


def add_pull_requests(site, folder):
    """Add one that was built and whose status the forge refused, and one from a fork. Return their pages by name."""
    site.add_project("quickdate", "https://git.example.test/team/demo", **SETTINGS)
    for number, fork in ((7, False), (8, True)):
        deliver(
            site, "gitea", pull_event("gitea", "opened", f"{number}c" * 20, 0, number=number, fork=fork), "quickdate"
        )
        if not fork:
            site.finish(claim := site.claim(), make_wheel(folder, "quickdate", "2.1"), "pull/quickdate/7")
            send_statuses(site, 403)
    pulls = "/projects/quickdate/pulls"
    return {"pulls": pulls, "pull": f"{pulls}/7", "fork": f"{pulls}/8", "pull-build": f"/builds/{claim.build.id}"}
