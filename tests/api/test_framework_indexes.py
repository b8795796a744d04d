"""Each framework's variant has an index, and its wheels have a `+` in their versions."""

import os
import sys
from urllib.parse import unquote

import pytest

from support.commands import pip, run, run_in_shell
from support.projects import make_wheel
from support.service import Site, let_files_age, listening
from support.stack import TOKEN
from wheelyard.client.api import Client
from wheelyard.core.records import Wheel
from wheelyard.core.settings import Settings
from wheelyard.service.maintenance import backups
from wheelyard.service.maintenance.retention import collect_wheels

pytestmark = pytest.mark.slow


def publish(site, variant, version="1.0", channel="release", **contents):
    wheel = make_wheel(site.folder / "made", "demo", f"{version}+{variant.replace('-', '.')}", **contents)
    return site.publish(wheel, channel, variant=variant)["wheels"][0]


def installed(python):
    return run(python, "-B", "-c", "import demo; print(demo.version)")


def test_pip_and_uv_install_from_the_index_of_each_variant(site, host_venv):
    publish(site, "cpu-torch2.11")
    publish(site, "cu128-torch2.11")
    site.admin.post(f"/api/v1/wheels/{publish(site, 'cu128-torch2.11', '2.0')['id']}/yank")
    assert site.anonymous.get("/simple/demo/").status_code == 404
    uv = (sys.executable, "-m", "uv", "pip", "install", "--no-config", "--no-cache", "--python", host_venv)
    clean = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    with listening(site) as url:
        cpu, gpu = (f"{url}/index/release/{device}-torch2.11/simple/" for device in ("cpu", "cu128"))
        said = pip(host_venv, "install", "--no-cache-dir", "--index-url", cpu, "demo==1.0")
        assert ".whl.metadata" in said
        assert installed(host_venv) == "1.0+cpu.torch2.11"
        run(*uv, "--index-url", gpu, "--reinstall", "--upgrade", "demo", env=clean)
        assert installed(host_venv) == "1.0+cu128.torch2.11"
        run(*uv, "--index-url", gpu, "demo==2.0+cu128.torch2.11", env=clean)
        assert installed(host_venv) == "2.0+cu128.torch2.11"


@pytest.mark.long
def test_the_install_command_works_as_shown(site, host_venv):
    command = publish(site, "cpu-torch2.11")["install_command"]
    with listening(site) as url:
        run_in_shell(host_venv, command.replace("http://localhost:8000", url))
    assert installed(host_venv) == "1.0+cpu.torch2.11"


def test_a_file_is_served_with_its_plus_quoted_or_not(site, tmp_path):
    wheel = publish(site, "cpu-torch2.11")
    assert "1.0%2Bcpu" in wheel["url"]
    for url in (wheel["url"], unquote(wheel["url"])):
        assert "\nVersion: 1.0+cpu.torch2.11\n" in site.anonymous.get(f"{url}.metadata").text
        assert unquote(site.anonymous.get(url).headers["content-disposition"]).endswith(wheel["filename"])
    with listening(site) as url:
        path = Client(url, TOKEN, patience_seconds=0, warn=print).download(Wheel(**wheel), tmp_path / "out")
    assert path.read_bytes() == (site.folder / "made" / wheel["filename"]).read_bytes()


def test_a_wheel_competes_only_within_its_variant_and_outlasts_retention_and_a_restore(tmp_path):
    site = Site(tmp_path, keep_wheels="3")
    site.add_project()
    release = publish(site, "cpu-torch2.11")
    assert "Build 1" in publish(site, "cpu-torch2.11", code="other = True")["unlisted_reason"]
    replaced, *kept = (
        publish(site, variant, channel="branch/main", build=str(number), code=str(number))
        for number, variant in enumerate(("cpu-torch2.11", "cpu-torch2.10", "cu128-torch2.11", "cpu-torch2.11"))
    )
    let_files_age()
    removed = [each.name for each in collect_wheels(site.service, dry_run=False)]
    assert removed == [f"{replaced['filename']} of build 3"]

    backups.back_up(site.service, tmp_path / "backup.tar")
    (tmp_path / "new").mkdir()
    backups.restore(Settings(data=tmp_path / "new/data"), tmp_path / "backup.tar")
    restored = Site(tmp_path / "new", database_url=None)
    indexes = (
        "release/cpu-torch2.11",
        *(f"branch/main/{each}" for each in ("cpu-torch2.10", "cu128-torch2.11", "cpu-torch2.11")),
    )
    for index, wheel in zip(indexes, (release, *kept), strict=True):
        page = restored.anonymous.get(f"/index/{index}/simple/demo/").text
        assert (page.count("<a "), wheel["sha256"] in page) == (1, True)
        assert restored.anonymous.get(wheel["url"]).status_code == 200
