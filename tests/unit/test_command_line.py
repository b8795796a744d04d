import socket

import pytest

from support.projects import commit, write


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["missing"], "no-such-source", "pypi:NAME==VERSION"),
        (["empty"], "nothing-to-build", "setup.py"),
        (["empty/README"], "bad-archive", "neither a tar nor a zip"),
        (["notes.txt"], "not-a-source", "not a project's source"),
        (["app", "--python", "3.1"], "unknown-python", "3.10"),
        (["app", "--ref", "mian"], "unknown-ref", "Branches: main"),
        (["app", "--ref=--output=x"], "bad-ref", "branch"),
        (["app", "--recipe", "missing.toml"], "unreadable-file", "missing.toml"),
        (["app", "--recipe", "typo.toml"], "bad-recipe", "did you mean 'package-dir'"),
        (["app", "--out", "notes.txt/wheels"], "bad-out-folder", "--out"),
        (["pypi:nowhere==1"], "unknown-package", "nowhere"),
    ],
)
def test_bad_input_exits_with_2_and_says_why(wheelyard, tmp_path, server, arguments, code, words):
    write(tmp_path, {"notes.txt": "text", "typo.toml": "pakage-dir = '.'", "empty/README": "text", "app/setup.py": ""})
    commit(tmp_path / "app")
    outcome = wheelyard.build(*arguments, cache=tmp_path / "cache", python_index=server.index)
    assert outcome.code == 2
    assert outcome.error["code"] == code
    assert words in outcome.log


def test_a_bad_setting_is_named(wheelyard):
    outcome = wheelyard.run("up", sandbox="chroot")
    assert outcome.code == 2
    assert "WHEELYARD_SANDBOX" in outcome.log
    assert "'bubblewrap'" in outcome.log


def test_a_port_in_use_is_named(wheelyard):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = wheelyard.run("up", "--port", taken.getsockname()[1])
    assert outcome.code == 2
    assert "Address already in use" in outcome.log


def test_there_is_no_fallback_to_bubblewrap_when_docker_was_requested(wheelyard, tmp_path):
    wheelyard.variables["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine.sock"
    outcome = wheelyard.build(write(tmp_path / "app", {"setup.py": ""}), sandbox="docker")
    assert outcome.code == 3
    assert outcome.build["status"] == "errored"
    assert "No Docker engine answers" in outcome.error["message"]
