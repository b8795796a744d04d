"""An example of each request and response body. A test validates each against its schema."""

from typing import Any

_SITE = "http://localhost:8000"
_TIME = "2026-01-15T09:30:00Z"
_SHA256 = "0123456789abcdef" * 4
_FILE = "mylib-1.2.0-cp312-cp312-manylinux_2_28_x86_64.whl"
_URL = f"{_SITE}/files/{_SHA256}/{_FILE}"

_WHEEL = {
    "id": 4,
    "filename": _FILE,
    "sha256": _SHA256,
    "size": 482133,
    "url": _URL,
    "lock_url": f"{_URL}.lock.json",
    "install_command": f"pip install --force-reinstall --no-deps {_URL} && pip install mylib==1.2.0",
}
_PUBLISHED = _WHEEL | {
    "distribution": "mylib",
    "version": "1.2.0",
    "requires_python": ">=3.9",
    "tags": ["cp312-cp312-manylinux_2_28_x86_64"],
    "channel": "release",
    "variant": "cpu",
    "index_url": f"{_SITE}/simple/",
    "listed": True,
    "project": "mylib",
    "build_id": 7,
    "created_at": _TIME,
}
_QUEUED = {
    "id": 7,
    "project": "mylib",
    "ref": "v1.2.0",
    "python": "3.12",
    "variant": "cpu",
    "platform": "linux_x86_64",
    "attempt": 0,
    "status": "queued",
    "steps": [{"name": "fetch", "status": "pending"}],
    "requested_by": "ci",
    "created_at": _TIME,
}
_BUILD = _QUEUED | {
    "attempt": 1,
    "status": "succeeded",
    "steps": [{"name": "fetch", "status": "succeeded", "seconds": 0.8, "first_line": 2, "last_line": 3}],
    "added": [{"name": "yaml", "why": "The compiler could not find yaml.h."}],
    "wheels": [_WHEEL],
    "index_url": f"{_SITE}/simple/",
}
_SKIPPED = _QUEUED | {
    "id": 8,
    "matrix": 7,
    "variant": "cu130-torch2.6",
    "cuda": "13.0",
    "against": ["torch==2.6"],
    "attempt": 1,
    "status": "skipped",
    "steps": [{"name": "preflight", "status": "skipped"}],
}
_NEW_PROJECT = {"name": "mylib", "source": "https://git.example.org/team/mylib.git"}
_PROJECT = _NEW_PROJECT | {
    "recipe": None,
    "release_pattern": "v*",
    "pythons": ["3.12", "3.13"],
    "gpu": [False],
    "platforms": ["linux_x86_64"],
    "push_branches": ["main"],
    "push_tags": ["v*"],
    "public_badge": False,
    "verify": "releases",
    "sdist": False,
    "require_reproducible": False,
    "has_webhook_secret": True,
    "notify_host": None,
    "credential_kind": None,
    "created_at": _TIME,
}
_NEW_TOKEN = {"name": "ci", "role": "build", "project": "mylib"}
_TOKEN = {
    **_NEW_TOKEN,
    "projects": ["mylib"],
    "active": True,
    "expires_at": None,
    "revoked_at": None,
    "created_at": _TIME,
}

_WORKER = {
    "name": "yard-1-7",
    "sandbox": "docker",
    "slots": 2,
    "running": 1,
    "cores": 16,
    "memory": 64 << 30,
    "slot_cores": 8,
    "slot_memory": 27 << 30,
    "disk_free": 80 << 30,
    "disk_size": 250 << 30,
    "gpu": False,
    "draining": False,
    "trouble": None,
    "seen_at": _TIME,
}

_PACKAGE = {
    "id": "mylib:1.2.0:built:linux_x86_64",
    "name": "mylib",
    "version": "1.2.0",
    "origin": "built",
    "source": "pypi:mylib==1.2.0",
    "is_installed": True,
    "state": "building",
    "build": 8,
}
_WHEELHOUSE = {
    "id": 2,
    "file": "requirements.txt",
    "python": "3.12",
    "platform": "linux_x86_64",
    "status": "running",
    "created_at": _TIME,
}

_RELEASE = {
    "id": 7,
    "status": "published",
    "project": "mylib",
    "ref": "v1.2.0",
    "commit": _SHA256[:40],
    "created_at": _TIME,
    "published_at": _TIME,
}
_UPLOAD = {
    "url": "https://index.example.test/",
    "build": 7,
    "files": [{"filename": _FILE, "sha256": _SHA256, "size": 482133, "variant": "cpu"}],
    "findings": [],
    "call": {"kind": "upload", "title": "Upload to index.example.test", "status": "waiting"},
}
_PULL = {
    "project": "mylib",
    "number": 12,
    "title": "Parse dates faster",
    "author": "contributor",
    "url": "https://git.example.org/team/mylib/pulls/12",
    "commit": _SHA256[:40],
    "from_fork": True,
    "is_open": True,
    "state": "building",
    "summary": "Building the wheels.",
    "changed_at": _TIME,
}
_RESERVED = {"name": "mylib", "project": "mylib", "removed_at": _TIME}

BY_SCHEMA: dict[str, dict[str, Any]] = {
    "WheelhouseRequest": {"requirements": "mylib==1.2.0\n", "python": "3.12", "from_source": ["mylib"]},
    "Wheelhouse": _WHEELHOUSE | {"packages": [_PACKAGE], "tasks": [7]},
    "WheelhousePage": {"wheelhouses": [_WHEELHOUSE], "next_before": None},
    "BuildRequest": {
        "project": "mylib",
        "branch": "main",
        "python": ["3.12", "3.13"],
        "cuda": ["12.9", "13.0"],
        "against": ["torch==2.11"],
    },
    "Build": _BUILD,
    "BuildList": {"builds": [_QUEUED]},
    "BuildPage": {"builds": [_BUILD], "next_before": None},
    "Matrix": {
        "id": 7,
        "builds": [_BUILD | {"matrix": 7}, _SKIPPED],
        "counts": {"succeeded": 1, "skipped": 1},
        "ended": True,
    },
    "PushAnswer": {"builds": [_QUEUED], "ignored": None},
    "ReleaseList": {"releases": [_RELEASE], "next_before": None},
    "ReleaseDetails": _RELEASE | {"upload": _UPLOAD},
    "Upload": _UPLOAD,
    "PullApproval": {"commit": _SHA256[:40]},
    "PullRequestPage": {"pull_requests": [_PULL], "next_before": None},
    "PullRequestDetails": _PULL | {"builds": [_QUEUED], "index_urls": [], "install_commands": [], "status_call": None},
    "NewProject": _NEW_PROJECT,
    "ProjectChange": {"pythons": ["3.12", "3.13"], "push_branches": ["main"], "push_tags": ["v*"]},
    "Project": _PROJECT,
    "ProjectList": {"projects": [_PROJECT], "next_after": None},
    "ReadyRecipeList": {"recipes": [{"name": "mylib", "summary": "MyLib, with CUDA.", "text": "[cmake]\n"}]},
    "Schedule": {
        "schedule": "30 2 * * *",
        "in_words": "At 02:30 every day (UTC)",
        "time_zone": "UTC",
        "next_run_at": _TIME,
        "last_run": {"at": _TIME, "builds": [_QUEUED], "note": None, "error": None},
    },
    "RemovalSummary": {
        "project": "mylib",
        "builds": 12,
        "unfinished_builds": 0,
        "files": 8,
        "size": 3857064,
        "revoked_tokens": ["ci"],
        "narrowed_tokens": [],
        "names": ["mylib"],
        "wheelhouses": [],
        "consequences": ["Builds deleted, with their logs: 12.", "Tokens revoked: ci."],
    },
    "ReservedName": _RESERVED,
    "ReservedNameList": {"names": [_RESERVED], "next_after": None},
    "RemoteRefs": {"default": "main", "branches": ["main", "release/1.2"], "tags": ["v1.2.0"]},
    "PublishedWheel": _PUBLISHED,
    "WheelPage": {"wheels": [_PUBLISHED], "next_before": None},
    "Comparison": {
        "project": "mylib",
        "first": 7,
        "second": 9,
        "identical": False,
        "inputs": [{"name": "requirements.setuptools", "first": "80.8.0 (95a60484)", "second": "80.9.0 (062d3422)"}],
        "differences": [{"path": "mylib-1.2.0.dist-info/WHEEL", "cause": "inputs", "place": "line 2"}],
    },
    "Fix": {"recipe": 'packages = ["openblas"]\n'},
    "Yank": {"reason": "It crashes on import."},
    "FitQuestion": {"distribution": "mylib", "python": "3.12", "cuda": "12.8", "frameworks": "torch==2.11.0"},
    "Fit": {"channel": "release", "wheel": _PUBLISHED, "note": None, "misfits": []},
    "NewToken": _NEW_TOKEN | {"expires_in_days": 90},
    "Token": _TOKEN,
    "IssuedToken": _TOKEN | {"token": "wy_…"},
    "TokenList": {"tokens": [_TOKEN], "next_after": None},
    "AuditPage": {
        "entries": [
            {"id": 31, "at": _TIME, "actor_kind": "token", "actor": "ci", "address": "192.0.2.7"}
            | {"action": "change-project", "project": "mylib", "subject": None, "fields": ["pythons"], "detail": None}
            | {"outcome": "done", "code": None}
        ],
        "next_before": None,
    },
    "WorkerState": _WORKER,
    "WorkerList": {"workers": [_WORKER]},
    "Health": {"status": "ok", "version": "0.2.0"},
    "Overview": {
        "queued": 0,
        "running": 0,
        "workers": [],
        "disk": {"free": 80 << 30, "size": 250 << 30, "wheels": 482133},
        "history": [{"project": "mylib", "builds": [{"id": 7, "status": "succeeded", "seconds": 41.5}]}],
        "next_after": None,
    },
    "ProblemDocument": {
        "type": "about:blank",
        "title": "Unprocessable Entity",
        "status": 422,
        "detail": "There is no project 'mylbi'. Projects: mylib.",
        "code": "unknown-project",
        "hint": "Choose one of those, or have an admin add it.",
    },
}
