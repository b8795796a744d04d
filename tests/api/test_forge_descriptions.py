"""GitHub's and GitLab's status calls, checked against their API descriptions. Gitea's is tested on a real one."""

import json
import subprocess
import sys

import pytest

from support.forges import FORGE_TOKEN, SETTINGS, deliver, pull_event, send_statuses
from wheelyard.core.errors import BuildFailedError, ServiceError

# From the operation postApiV4ProjectsIdStatusesSha in GitLab's doc/api/openapi/openapi_v2.yaml.
GITLAB_PATH = "/api/v4/projects/{id}/statuses/{sha}"
GITLAB_STATES = {"pending", "running", "success", "failed", "canceled", "skipped"}
GITLAB_FIELDS = {"state", "ref", "target_url", "description", "name", "context", "coverage", "pipeline_id"}
# From the operation repos/create-commit-status in github/rest-api-description.
GITHUB_PATH = "/repos/{owner}/{repo}/statuses/{sha}"
GITHUB_STATES = {"error", "failure", "pending", "success"}
GITHUB_FIELDS = {"state", "target_url", "description", "context"}
COMMIT = "a" * 40


def every_status(site, forge, source, repository="team/demo"):
    """Take a fork's pull request through each state, and return the requests that the forge got."""
    site.admin.patch("/api/v1/projects/demo", json=SETTINGS | {"source": source})
    deliver(site, forge, pull_event(forge, "opened", COMMIT, 0, fork=True, repository=repository, branch="main"))
    requests = send_statuses(site)
    site.admin.post("/api/v1/projects/demo/pulls/7/approve", json={"commit": COMMIT})
    requests += send_statuses(site)
    site.admin.post("/api/v1/builds/1/cancel")
    for error in (BuildFailedError("build-failed", "It broke.", "Mend it."), ServiceError("x", "Down.", "Wait."), None):
        requests += send_statuses(site)
        site.admin.post("/api/v1/builds/1/retry")
        site.claim().finish(error)
    requests += send_statuses(site)
    assert {(each.method, each.headers["authorization"]) for each in requests} == {("POST", f"Bearer {FORGE_TOKEN}")}
    return {str(each.url) for each in requests}, [json.loads(each.content) for each in requests]


@pytest.mark.parametrize(
    ("source", "api"),
    [("git@github.com:team/demo.git", "https://api.github.com"), ("https://h.test/team/demo", "https://h.test/api/v3")],
)
def test_githubs_calls(site, source, api):
    urls, bodies = every_status(site, "github", source)
    assert urls == {api + GITHUB_PATH.format(owner="team", repo="demo", sha=COMMIT)}
    assert {body["state"] for body in bodies} == GITHUB_STATES
    assert all(body.keys() == GITHUB_FIELDS for body in bodies)


def test_gitlabs_calls(site):
    urls, bodies = every_status(site, "gitlab", "https://h.test/group/team/demo.git", "group/team/demo")
    assert urls == {"https://h.test" + GITLAB_PATH.format(id="group%2Fteam%2Fdemo", sha=COMMIT)}
    assert {body["state"] for body in bodies} == GITLAB_STATES - {"skipped"}
    assert all(body.keys() <= GITLAB_FIELDS and body["ref"] == "refs/merge-requests/7/head" for body in bodies)


def test_a_state_that_gitlab_already_has_counts_as_sent(site):
    site.admin.patch("/api/v1/projects/demo", json=SETTINGS | {"source": "https://h.test/team/demo"})
    deliver(site, "gitlab", pull_event("gitlab", "opened", COMMIT, 0))
    send_statuses(site, 400, '{"message": "Cannot transition status via :run from :running"}')
    assert site.build(1)["calls"][0]["status"] == "sent"


_CHECK = """
import inspect, json, sys
from githubkit_schemas.latest import models
from githubkit import GitHub
path, bodies, event = json.load(sys.stdin)
assert path in inspect.getsource(type((client := GitHub()).rest.repos).create_commit_status)
model = models.ReposOwnerRepoStatusesShaPostBody
for body in bodies:
    assert model.model_validate(body).model_fields_set == body.keys()

def has(schema, root, sent):
    schema = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if "anyOf" in schema:
        return any(has(each, root, sent) for each in schema["anyOf"])
    known = schema.get("properties", {})
    return not isinstance(sent, dict) or all(key in known and has(known[key], root, sent[key]) for key in sent)

schema = models.WebhookPullRequestSynchronize.model_json_schema()
assert has(schema, schema, event) and not has(schema, schema, {"pull_request": {"head": {"hash": ""}}})
"""


@pytest.mark.long
def test_githubs_calls_and_events_fit_the_models_generated_from_its_description(site, tmp_path):
    _, bodies = every_status(site, "github", "https://github.com/team/demo")
    subprocess.run([sys.executable, "-m", "venv", venv := tmp_path / "venv"], check=True)
    wanted = ["githubkit==0.16.1", "hishel==1.3.1"]  # githubkit cannot import hishel 2
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--no-compile", *wanted], check=True)
    given = json.dumps([GITHUB_PATH, bodies, pull_event("github", "synchronize", COMMIT, 0)])
    subprocess.run([venv / "bin/python", "-c", _CHECK], input=given, text=True, check=True)
