"""What is recorded of a git repository, and what later builds and rebuilds get when it changes or is gone."""

import json
import tarfile
from pathlib import Path

import pytest

from support.downloading import Servers, downloading_project, got_by, library, lock_of
from support.projects import commit, git, scripted_project, write
from support.servers import free_port
from wheelyard.core.files import add_to_tar, remove_tree

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

_SUBMODULE = (
    "git init -q && git config -f .gitmodules submodule.s.path s && git config -f .gitmodules submodule.s.url $url && "
    "git update-index --add --cacheinfo 160000,$hashed,s && git submodule -q update --init {} && cat s/value"
)
# Each gets a repository of its own as $url. After the script: what it prints, and the refs that are recorded.
SEQUENCES = {
    "clone": ("git clone $url . && cat value", "newest", "main v1"),
    "tag": ("git clone -n $url . && git checkout v1 && cat value", "tagged", "v1"),
    "tag-at-a-branch": ("git clone -n $url . && git checkout v2 && cat value", "side", "v1 v2"),
    "shallow-tag": ("git clone --depth 1 -b v1 $url . && git describe", "v1", "v1"),
    "reset": ("git clone -n $url . && git reset -q --hard $hashed && cat value", "hashed", "v1"),
    "short-hash": ("git clone -n $url . && git checkout ${hashed::8} && cat value", "hashed", "v1"),
    "by-hash": (
        "git init -q && git fetch --depth 1 $url $hashed && git checkout FETCH_HEAD && cat value",
        "hashed",
        "v1",
    ),
    "submodule": (_SUBMODULE.format("--depth 1"), "hashed", "v1"),
    "followed-submodule": (_SUBMODULE.format("--remote"), "newest", "main v1"),
    "pull": ("git init -q && git pull -q $url && cat value", "newest", "main v1"),
    "fetch-head": ("git init -q && git fetch $url && git checkout FETCH_HEAD^ && cat value", "hashed", "main v1"),
    "one-branch": ("git clone -n --single-branch $url . && git checkout $hashed && cat value", "hashed", "main v1"),
    "named-branch": ("git clone -n -b side $url . && git checkout $hashed && cat value", "hashed", "side v1 v2"),
    "parent": ("git clone -n $url . && git checkout origin/main~2 && cat value", "tagged", "main v1"),
    "show": ("git clone -b v1 $url . && git show origin/side:value", "side", "side v1 v2"),
    "cherry-pick": ("git clone -b v1 $url . && git cherry-pick -n $hashed && cat value", "hashed", "v1"),
    "merge": ("git clone -b v1 $url . && git merge -q origin/side && cat value", "side", "side v1 v2"),
    "archive": ("git clone --bare $url . && git archive v1 | tar xO", "tagged", "main other side v1 v2"),
    "count-tags": ("git clone -b v1 $url . && git tag | wc -l", "2", "v1 v2"),
    "list": ("git ls-remote $url | wc -l", "7", "main other side v1 v2"),
    "list-tags": ("git ls-remote --tags --refs $url | wc -l && git clone -q -b v1 $url .", "2", "v1 v2"),
    "list-one": ("git ls-remote $url other | wc -l", "1", "other v1"),
    "no-hooks": (
        "git clone --template= -n $url . && git checkout side -q && cat value",
        "side",
        "main other side v1 v2",
    ),
}


@pytest.fixture
def servers(tmp_path, wheelyard):
    with Servers(tmp_path, wheelyard) as running:
        yield running


@pytest.fixture
def hashed(tmp_path):
    return branching_library(tmp_path / "library")


def branching_library(folder):
    """It also has the branches `side`, with the tag v2, and `other`."""
    hashed = library(folder)
    for branch in ("side", "other"):
        git(folder, "checkout", "--quiet", "-b", branch, hashed)
        commit(write(folder, {"value": branch}))
    git(folder, "tag", "v2", "side")
    git(folder, "checkout", "--quiet", "main")
    return hashed


@pytest.fixture
def elsewhere(tmp_path, cache):
    """Gives the settings of a new installation, which shares only the images."""

    def settings(name):
        (tmp_path / name / "cache").mkdir(parents=True)
        (tmp_path / name / "cache/layers").symlink_to(cache / "layers")
        return {"data": tmp_path / name / "data", "cache": tmp_path / name / "cache"}

    return settings


def cloning(folder, **uses):
    """Each use is a URL, and the revision whose `value` is taken."""
    lines = (
        f"git clone --no-checkout {url} {name}; git -C {name} checkout {revision}; cp {name}/value got/{name}\n"
        for name, (url, revision) in uses.items()
    )
    return downloading_project(folder, "".join(lines))


def refs_in(outcome):
    return {
        Path(each["url"]).stem: " ".join(sorted(name.rpartition("/")[2] for name in each["refs"]))
        for each in outcome.lock["inputs"]["downloads"]
    }


def test_each_way_to_use_a_repository_is_replayed_and_records_no_other_branch(wheelyard, servers, tmp_path):
    script = ""
    for name, (commands, _, _) in SEQUENCES.items():
        hashed = branching_library(tmp_path / name)
        url = servers.files.add_repository(tmp_path / name, f"{name}.git")
        script += f"(url={url} hashed={hashed}; mkdir {name}; cd {name}; {commands}) > got/{name}\n"
    # What git does in the project's own repository says nothing about the others.
    commit(project := downloading_project(tmp_path / "app", f"{script}git tag; git log --all; git rev-parse main"))
    first = wheelyard.build(project, *servers.flags)
    assert got_by(first) == {name: printed for name, (_, printed, _) in SEQUENCES.items()}
    assert refs_in(first) == {name: refs for name, (_, _, refs) in SEQUENCES.items()}
    servers.close()
    assert wheelyard.run("rebuild", lock_of(first), "--json").sha256 == first.sha256


def test_later_builds_keep_what_was_recorded_and_take_what_is_new(wheelyard, servers, tmp_path, hashed, elsewhere):
    gitea, folder, app = servers.start_gitea(), tmp_path / "library", tmp_path / "app"
    url = gitea.publish(folder, "library")
    uses = {"moved": (url, "main"), "forced": (url, "side"), "deleted": (url, "other"), "raised": (url, "v1")}
    kept = {"moved": "newest", "forced": "side", "deleted": "other"}
    assert got_by(wheelyard.build(cloning(app, **uses), *servers.flags)) == kept | {"raised": "tagged"}

    new_commit = commit(write(folder, {"value": "third"}))
    commit(write(folder, {"value": "fourth"}))
    git(folder, "tag", "-a", "v4", "-m", "Four")
    git(folder, "branch", "--force", "side", "v1")
    git(folder, "branch", "--move", "other", "other/next")
    gitea.push(folder, "library", ":refs/heads/other")
    gitea.push(folder, "library", "--mirror")
    cloning(app, **uses | {"raised": (url, "v4"), "hash": (url, new_commit)})
    second = wheelyard.build(app, *servers.flags, cache=elsewhere("second")["cache"])
    assert got_by(second) == kept | {"raised": "fourth", "hash": "third"}
    finding = second.findings["warning download-changed"]
    for name, change in {"main": "has moved", "side": "has moved", "other": "has been deleted"}.items():
        assert f"refs/heads/{name} of {url} {change}" in finding

    del uses["deleted"]
    refreshed = wheelyard.build(cloning(app, **uses), *servers.flags, "--refresh")
    assert got_by(refreshed) == {"moved": "fourth", "forced": "tagged", "raised": "tagged"}
    assert "takes the new commit" in refreshed.findings["warning download-changed"]

    servers.close()
    last = wheelyard.build(app, *servers.flags, "--no-cache", cache=elsewhere("last")["cache"])
    assert (last.sha256, last.build["lock_digest"]) == (refreshed.sha256, refreshed.build["lock_digest"])
    assert last.warnings == []


def test_a_lost_recording_fails_only_a_build_that_needs_it(wheelyard, servers, tmp_path, hashed, elsewhere):
    url = servers.files.add_repository(tmp_path / "library", "library.git")
    first = wheelyard.build(cloning(tmp_path / "app", one=(url, "other")), *servers.flags)
    [stored] = wheelyard.data.rglob(f"*{first.lock['inputs']['downloads'][0]['pack']}*")
    remove_tree(stored)
    for arguments in (["branch", "--force", "other", "main"], ["gc", "--prune=now"], ["update-server-info"]):
        git(servers.files.folder / "library.git", *arguments)
    empty = elsewhere("empty")["cache"]
    assert (
        wheelyard.build(tmp_path / "app", *servers.flags, "--no-cache", cache=empty).error["code"] == "download-changed"
    )
    moved_on = wheelyard.build(cloning(tmp_path / "app", one=(url, "v1")), *servers.flags, cache=empty)
    assert got_by(moved_on) == {"one": "tagged"}


def test_a_lock_has_one_digest_and_rebuilds_anywhere(wheelyard, servers, tmp_path, hashed, elsewhere):
    gitea, folder = servers.start_gitea(), tmp_path / "library"
    git(tmp_path, "init", "--quiet", "--initial-branch=main", "--object-format=sha256", "long")
    long_hash = library(tmp_path / "long")
    renamed = gitea.publish(folder, "before")
    gitea.rename("before", "after")
    url, long_url = gitea.publish(folder, "library"), gitea.publish(tmp_path / "long", "long", "sha256")
    # No branch leads to this commit, so only a fetch by its hash gets it.
    loose = git(folder, "commit-tree", "-m", "Loose", "other^{tree}")
    gitea.push(folder, "library", f"{loose}:refs/kept/loose")
    app = cloning(tmp_path / "app", tag=(url, "v2"), long=(long_url, long_hash), renamed=(renamed, "v1"))
    with (app / "download.sh").open("a") as script:
        print(f"git -C tag fetch origin {loose}; git -C tag show FETCH_HEAD:value > got/loose", file=script)
        print(f"cmake -P /dev/stdin <<< 'file(DOWNLOAD {servers.files.add('a', 'file')} got/file)'", file=script)
    commit(app)
    first = wheelyard.build(app, *servers.flags)
    assert got_by(first) == {"tag": "side", "long": "hashed", "renamed": "tagged", "loose": "other", "file": "file"}

    for branch in ("side", "main"):
        git(folder, "checkout", "--quiet", branch)
        commit(folder, "Unrelated")
    gitea.push(folder, "library", "main", "side")
    assert wheelyard.build(app, *servers.flags, **elsewhere("fresh")).build["lock_digest"] == first.build["lock_digest"]

    far = elsewhere("far")
    refused = wheelyard.run("rebuild", lock_of(first), "--json", **far).error
    assert (refused["code"], "bundle" in refused["hint"], "--allow-host" in refused["hint"]) == (
        "needs-network",
        True,
        True,
    )
    assert wheelyard.run("rebuild", lock_of(first), "--json", *servers.flags, **far).sha256 == first.sha256


def test_mirrors_leave_the_digest_as_it_is(wheelyard, servers, tmp_path, hashed, elsewhere):
    files, gitea = servers.files, servers.start_gitea()
    gitea.publish(tmp_path / "library", "library")
    app = cloning(tmp_path / "app", one=(files.add_repository(tmp_path / "library", "library.git"), "main"))
    first = wheelyard.build(app, "--allow-host", files.host)
    files.requests.clear()
    mirrors = f"{files.url}/=https://127.0.0.1:{free_port()}/,{files.url}/={gitea.url}/team/"
    mirrored = wheelyard.build(app, "--allow-host", files.host, download_mirrors=mirrors, **elsewhere("mirrored"))
    assert (mirrored.sha256, mirrored.build["lock_digest"], files.paths) == (
        first.sha256,
        first.build["lock_digest"],
        [],
    )


def test_the_source_s_credential_reads_no_other_repository(wheelyard, servers, tmp_path, hashed):
    gitea = servers.start_gitea()
    app, secret = gitea.create("app"), gitea.create("secret")
    commit(scripted_project(tmp_path / "library"))
    gitea.push(tmp_path / "library", "secret", "--mirror")
    commit(cloning(tmp_path / "app", one=(secret, "main")))
    gitea.push(tmp_path / "app", "app", "main")
    login = f"://team:{gitea.token}@"
    (tmp_path / "credentials").write_text(gitea.url.replace("://", login))
    (tmp_path / "config").write_text(f"[credential]\nhelper = store --file {tmp_path / 'credentials'}\n")
    wheelyard.variables["GIT_CONFIG_GLOBAL"] = str(tmp_path / "config")
    # This leaves the repository in the cache, where the next build must not find it.
    assert wheelyard.build(secret.replace("://", login)).warnings == []
    refused = wheelyard.build(app.replace("://", login), *servers.flags)
    assert (refused.steps["fetch"], refused.error["code"]) == ("succeeded", "download-failed")
    assert secret in refused.error["message"]


def test_shells_reuse_and_damaged_copies(wheelyard, servers, tmp_path, hashed, elsewhere):
    url, file = servers.files.add_repository(tmp_path / "library", "library.git"), servers.files.add("a", "file")
    script = f"git clone -b v1 {url}; cp library/value got; cmake -P /dev/stdin <<< 'file(DOWNLOAD {file} got/file)'"
    app = downloading_project(tmp_path / "app", script)
    in_shell = "mkdir got; bash -e download.sh; cat got/file got/value"
    assert wheelyard.run("shell", app, *servers.flags, "-c", in_shell).stdout.endswith("filetagged")
    first = wheelyard.build(app, *servers.flags)
    servers.close()
    assert wheelyard.run("shell", lock_of(first), "-c", in_shell).stdout.endswith("filetagged")
    for python in ("3.12", "3.13"):
        again = wheelyard.build(app, "--python", python, *servers.flags)
        assert (again.build["reused"], again.build["lock_digest"]) == (True, first.build["lock_digest"])
        assert [each["url"] for each in again.build["downloads"]] == [file, url]

    def error_with(position, **changes):
        lock = first.lock
        lock["inputs"]["downloads"][position] |= changes
        (tmp_path / "edited.json").write_text(json.dumps(lock))
        return wheelyard.run("rebuild", "edited.json", "--json").error

    recorded = first.lock["inputs"]["downloads"][0]
    assert "3 bytes, but it has 4" in error_with(0, size=3)["message"]
    assert error_with(1, pack=recorded["sha256"])["code"] == error_with(0, sha256="0" * 64)["code"] == "bad-lock"

    assert wheelyard.run("bundle", lock_of(first), "whole.tar").code == 0
    far = elsewhere("far")

    def error_of_bundle(change):
        with tarfile.open(tmp_path / "whole.tar") as whole, tarfile.open(tmp_path / "changed.tar", "w") as changed:
            for member in (
                each for each in whole if (each.size < 1 << 20 and each.name != "lock.json") or not each.offset
            ):
                if (content := change(member.name, whole.extractfile(member).read())) is not None:
                    add_to_tar(changed, member.name, content)
        return wheelyard.run("rebuild", "changed.tar", "--json", **far).error

    cut = error_of_bundle(lambda name, content: content[:-30] if name.endswith(".pack") else content)
    assert (cut["code"], url in cut["message"]) == ("bad-bundle", True)
    lacking = error_of_bundle(lambda name, content: None if name.endswith(".pack") else content)
    assert (lacking["code"], url in lacking["message"]) == ("needs-network", True)
