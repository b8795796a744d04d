"""What a build is told, and what is mended for it, when it fails after a download was refused or replayed."""

import pytest

from support.projects import write
from support.registries import make_channel
from support.scripted import Ending, Pipeline
from wheelyard.recipes.reading import parse_recipe

REFUSED = "https://files.test/dep.h"
OFFER = 'download-hosts = ["files.test"]\n'
CURL = "curl: (22) The requested URL returned error: 403"
ANOTHER_HOST = parse_recipe('inherit = true\ndownload-hosts = ["other.test"]')


@pytest.fixture
def pipeline(tmp_path, server):
    for name in ("pip", "setuptools", "wheel"):
        server.add_wheel(name, "1.0")
    channel = make_channel(tmp_path / "channel", "yaml 1.0", "swig 1.0", "curl 1.0")
    return Pipeline(tmp_path, server.index, conda_channel=channel, download_tries=1)


def with_ci_script(pipeline, script, *endings):
    text = (pipeline.project / "pyproject.toml").read_text()
    write(pipeline.project, {"pyproject.toml": f"{text}[tool.cibuildwheel]\nbefore-all = {script!r}"})
    pipeline.sandbox.endings["hook"] = list(endings)


@pytest.mark.parametrize(
    ("error", "package", "is_allowed"),
    [
        ("a.c:1:10: fatal error: yaml.h: No such file or directory", "yaml", False),
        ("/bin/sh: line 1: swig: command not found", "swig", False),
        ("/bin/sh: line 1: swig: command not found", "swig", True),
    ],
)
def test_a_failure_after_an_optional_download_is_mended_for_its_own_cause(pipeline, server, error, package, is_allowed):
    server.failures["/dep.h"] = 9
    url, recipe = f"{server.url}/dep.h", f'download-hosts = ["127.0.0.1:{server.port}"]' * is_allowed
    pipeline.sandbox.endings["build"] = [Ending(1, f"{CURL}\n{error}\nmake: *** [all] Error 1", asks=[url])]
    result = pipeline.run(recipe=parse_recipe(recipe))
    assert (result.error, result.added) == (None, [package])


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("a.c:1:10: fatal error: dep.h: No such file or directory", "missing-header"),
        ("a.c:2:1: error: 'DEP_VERSION' undeclared here", "compile-error"),
        ("/bin/sh: line 1: own-generator: command not found", "missing-tool"),
        ("tar: dep.tar: Cannot open: No such file or directory", "network"),
        ("", "network"),
    ],
)
def test_a_failure_that_no_package_mends_keeps_its_cause_and_offers_the_host(pipeline, error, cause):
    pipeline.sandbox.endings["build"] = [Ending(1, f"{CURL}\n{error}\nmake: *** [all] Error 1", asks=[REFUSED])]
    found = pipeline.run().facts["diagnosis"]
    assert (found.cause, found.recipe) == (cause, OFFER)
    assert "--allow-host files.test" in found.fix


def test_a_host_that_only_the_log_names_is_not_offered(pipeline):
    pipeline.sandbox.endings["build"] = [Ending(1, "curl: (6) Could not resolve host: files.test")]
    found = pipeline.run().facts["diagnosis"]
    assert (found.cause, found.subject, found.recipe) == ("network", "files.test", None)
    assert "honours https_proxy" in found.fix


def test_only_a_build_that_got_an_earlier_build_s_recording_is_told_to_refresh(pipeline, server):
    write(server.folder, {"dep.tar": "old"})
    url, recipe = f"{server.url}/dep.tar", parse_recipe(f'download-hosts = ["127.0.0.1:{server.port}"]')
    restarts = Ending(1, "/bin/sh: line 1: swig: command not found", asks=[url])
    mismatch = Ending(1, "ERROR: THESE PACKAGES DO NOT MATCH THE HASHES FROM THE REQUIREMENTS FILE.", asks=[url])
    pipeline.sandbox.endings["build"] = [restarts, *[mismatch] * 3]
    first, second, third = (
        pipeline.run(recipe=recipe, refresh=refresh).facts["diagnosis"] for refresh in (False, False, True)
    )
    assert (second.cause, f"{url} as an earlier build recorded it" in second.fix) == ("hash-mismatch", True)
    assert ["--refresh" in each.fix for each in (first, second, third)] == [False, True, False]


def test_with_no_host_a_ci_script_that_is_refused_is_left_out_and_its_host_is_named(pipeline):
    with_ci_script(pipeline, "make deps", Ending(22, CURL, in_before_build=True, asks=[REFUSED]))
    result = pipeline.run()
    [skipped] = [each["message"] for each in result.facts["findings"] if each["code"] == "step-skipped"]
    assert (result.error, "--allow-host files.test" in skipped) == (None, True)


def test_with_a_host_a_ci_script_gets_curl_and_is_not_left_out_for_a_refusal(pipeline):
    lacks_curl = Ending(127, "/bin/sh: line 1: curl: command not found", in_before_build=True)
    with_ci_script(pipeline, f"curl -O {REFUSED}", lacks_curl, Ending(22, CURL, in_before_build=True, asks=[REFUSED]))
    result = pipeline.run(recipe=ANOTHER_HOST)
    assert (result.error.code, result.added, result.facts["diagnosis"].recipe) == ("needs-network", ["curl"], OFFER)
    assert "step-skipped" not in result.findings


@pytest.mark.parametrize(
    ("url", "hosts", "advice"),
    [
        ("https://files.test/a.tar", [], "--allow-host files.test,"),
        ("https://files.test:8443/a.tar", ["files.test:443"], "--allow-host files.test:8443,"),
        ("https://${SERVER}/a.tar", [], "--allow-host HOST,"),
        ("ftp://files.test/a.tar", ["files.test"], "an https address"),
        ("https://Files.test/${NAME}.tar", ["files.test"], None),
        ("https://files.test/a.tar", ["files.test:443"], None),
        ("https://${SERVER}/a.tar", ["files.test"], None),
    ],
)
def test_preflight_warns_only_of_a_download_that_would_be_refused(pipeline, url, hosts, advice):
    write(pipeline.project, {"CMakeLists.txt": f"project(demo C)\nFetchContent_Declare(dep URL {url})\n"})
    result = pipeline.run(recipe=parse_recipe(f"download-hosts = {hosts}\n[cmake]"), dry_run=True)
    warned = [each["message"] for each in result.facts.get("findings", []) if each["code"] == "network"]
    assert result.error is None
    assert [advice in message for message in warned] == [True] * bool(advice)
