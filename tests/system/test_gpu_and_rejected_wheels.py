import shutil
from urllib.parse import urljoin

import pytest

from support.commands import HOST_PYTHON, ROOT, pip, run
from support.cuda import device_code_in
from support.projects import c_project, commit, git

pytestmark = pytest.mark.sandbox


@pytest.mark.long
def test_one_commit_gives_a_cpu_and_a_cuda_wheel_on_separate_indexes(stack, tmp_path, host_venv, quickest_sandbox):
    project = shutil.copytree(ROOT / "examples/saxpy", tmp_path / "saxpy")
    head = commit(project)
    git(project, "tag", "v1.0")
    stack.start(sandbox=quickest_sandbox).add_project(project)
    queued = stack.post("/builds", project="demo", ref="v1.0", python=HOST_PYTHON, gpu=[False, True])["builds"]
    cpu, gpu = (stack.ended(build["id"]) for build in queued)
    assert (cpu["commit"], gpu["commit"]) == (head, head)
    assert (cpu["index_url"], gpu["index_url"]) == (f"{stack.url}/simple/", f"{stack.url}/index/release/cu129/simple/")
    assert cpu["wheels"][0]["filename"] == gpu["wheels"][0]["filename"]
    assert {finding["severity"] for finding in cpu["findings"] + gpu["findings"]} == {"info"}
    assert "saxpy works on the CPU; NCCL: 2" in stack.log(gpu["id"])

    found = {}
    for build in (cpu, gpu):
        folder = tmp_path / build["variant"]
        pip(host_venv, "download", "--index-url", build["index_url"], "--dest", folder, "wheelyard-saxpy")
        found[build["variant"]] = next(folder.iterdir())
    assert device_code_in(found["cu129"], tmp_path) == {"sm_80.cubin", "sm_90.cubin"}
    pip(host_venv, "install", found["cpu"])
    assert run(host_venv, "-m", "saxpy") == "saxpy works on the CPU; NCCL: none"
    page = stack.http.get(f"/wheels/{gpu['wheels'][0]['id']}").text
    assert all(
        text in page for text in ("NVIDIA driver 525", "libnccl.so.2", "pip install nvidia-nccl-cu12", "8.0, 9.0")
    )
    assert "imported, not run on a GPU" in stack.http.get(f"/builds/{gpu['id']}").text


@pytest.mark.long
def test_a_wheel_that_fails_its_test_is_kept_and_a_mended_test_compiles_nothing(stack, tmp_path, quickest_sandbox):
    stack.start(sandbox=quickest_sandbox).add_project(c_project(tmp_path / "app"), recipe="test.command = 'false'")
    failed = stack.ended(stack.queue(), "failed")
    [wheel] = failed["wheels"]
    assert (wheel["rejected"], failed["index_url"], stack.http.get(wheel["url"]).status_code) == (True, None, 200)
    assert stack.http.get("/index/folder/current/cpu/simple/demo/").status_code == 404

    assert stack.http.patch("/api/v1/projects/demo", json={"recipe": "test.command = 'true'"}).is_success
    stack.post(f"/builds/{failed['id']}/retry")
    mended = stack.ended(failed["id"])
    assert (mended["wheels"][0]["sha256"], mended["wheels"][0]["rejected"]) == (wheel["sha256"], False)
    assert stack.log(failed["id"]).count("==> build") == 1
    assert wheel["sha256"] in stack.http.get(urljoin(mended["index_url"], "demo/")).text
    assert stack.http.get(wheel["lock_url"]).json()["tested"]["test"]["command"] == "true"
