import ssl
import zipfile

import pytest
import trustme

from support.nesting import nest
from support.projects import commit, git, link_submodule, make_tar, make_wheel, write
from support.servers import FileServer, free_port
from wheelyard.core.addresses import parse_source
from wheelyard.core.errors import InputError, ServiceError
from wheelyard.core.files import remove_tree, walk
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import Plan
from wheelyard.workers.lock.model import source_identity
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sources.own_recipe import find_recipe
from wheelyard.workers.sources.project_files import read_build_system

pytestmark = pytest.mark.slow


@pytest.fixture
def fetch(tmp_path_factory):
    """Pin a source and lay it out; returns both."""
    home = tmp_path_factory.mktemp("home")

    def run(source, ref=None, commit=None, *, as_it_stands=False, token=None, **settings):
        settings = Settings(**{"data": home / "data", "cache": home / "cache", "download_tries": 1, **settings})
        transport = Transport.of_project(settings, str(source), token and {"token": token})
        sources = BuildContext.create(WorkerResources(settings), home, "test", Progress(print), transport).sources
        fetched = sources.pin(parse_source(str(source)), ref, commit, as_it_stands=as_it_stands)
        tree = tmp_path_factory.mktemp("tree")
        sources.lay_out(fetched.source, tree)
        return fetched, tree

    return run


@pytest.fixture
def repository(tmp_path):
    folder = write(tmp_path / "app", {"a.txt": "one", ".gitignore": "*.o\n"})
    commit(folder)
    return folder


def names(tree):
    return {str(path.relative_to(tree)) for path in walk(tree) if ".git" not in path.parts and not path.is_dir()}


def test_a_checkout_has_its_history_and_only_the_tags_in_it(fetch, repository):
    git(repository, "tag", "-a", "v1.0", "-m", "One")
    second = commit(write(repository, {"a.txt": "two"}))
    git(repository, "branch", "release/1.x")
    commit(write(repository, {"a.txt": "three"}))
    git(repository, "tag", "v2.0")

    fetched, tree = fetch(repository.as_uri(), "release/1.x")
    assert fetched.source.commit == second
    assert list(fetched.source.tags) == ["v1.0"]
    assert fetched.source.epoch == 1714564800
    assert git(tree, "describe", "--dirty") == f"v1.0-1-g{second[:7]}"
    assert git(tree, "branch", "--show-current") == "release/1.x"
    assert git(tree, "remote") == ""
    assert (tree / "a.txt").stat().st_mtime == 1714564800


def test_each_kind_of_ref_has_its_channel(fetch, repository):
    head = git(repository, "rev-parse", "HEAD")
    for tag in ("v1", "nightly"):
        git(repository, "tag", tag)
    git(repository, "update-ref", "refs/pull/1/head", head)
    expected = {None: "branch/main", "v1": "release", "refs/tags/nightly": "tag/nightly"}
    expected |= dict.fromkeys([head[:9], "refs/pull/1/head"], f"commit/{head}")
    assert {ref: fetch(repository, ref)[0].ref.channel("v*") for ref in expected} == expected


def test_the_mirror_follows_a_force_push_and_a_deleted_tag(fetch, repository):
    git(repository, "tag", "v1")
    fetch(repository)
    git(repository, "tag", "-d", "v1")
    git(repository, "commit", "--amend", "-m", "Rewritten")
    source = fetch(repository)[0].source
    assert source.commit == git(repository, "rev-parse", "HEAD")
    assert source.tags == {}


def test_a_shallow_clone_is_a_source_too(fetch, repository, tmp_path):
    head = commit(write(repository, {"a.txt": "two"}))
    git(tmp_path, "clone", "--depth=1", repository.as_uri(), "shallow")
    for _ in range(2):
        assert git(fetch(tmp_path / "shallow")[1], "log", "--format=%H") == head


def test_an_unknown_or_ambiguous_ref_lists_the_choices(fetch, repository):
    git(repository, "branch", "develop")
    git(repository, "tag", "develop")
    with pytest.raises(InputError, match=r"no branch, tag or commit 'devlop'. Branches: develop, main. Tags: develop"):
        fetch(repository, "devlop")
    with pytest.raises(InputError, match="both a branch and a tag"):
        fetch(repository, "develop")


def test_shell_syntax_in_a_branch_name_is_not_executed(fetch, repository, tmp_path):
    name = "a;$(touch${IFS}ran)`id`'\""
    git(repository, "branch", name)
    assert git(fetch(repository, name)[1], "branch", "--show-current") == name
    assert not list(tmp_path.parent.rglob("ran"))


def test_an_unreachable_repository_is_named(fetch, server):
    for url in (f"{server.url}/missing.git", f"http://me:secret@127.0.0.1:{free_port()}/x.git"):
        with pytest.raises(InputError, match=r"The repository http://127\.0\.0\.1:.* cannot be read") as refusal:
            fetch(url)
        assert "secret" not in refusal.value.message


def test_git_is_retried_rewritten_to_a_mirror_and_trusts_the_custom_authority(fetch, repository, server, tmp_path):
    server.add_repository(repository, "app.git")
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FileServer(server.folder, tls=tls) as mirror:
        mirror.failures["/app.git/info/refs"] = 1
        settings = {"git_mirrors": f"https://127.0.0.2:9/={mirror.url}/", "ca_bundle": tmp_path / "ca.pem"}
        fetched, tree = fetch("https://127.0.0.2:9/app.git", download_tries=2, **settings)
    assert fetched.source.url == "https://127.0.0.2:9/app.git"
    assert (tree / "a.txt").read_text() == "one"


def test_submodules_are_fetched_recursively_against_the_given_url(fetch, repository, server, tmp_path):
    inner, outer = write(tmp_path / "inner", {"deep.txt": "deep"}), write(tmp_path / "outer", {"b.txt": ""})
    commit(outer)
    pinned = link_submodule(outer, "inner", "../inner.git", commit(inner))
    commit(write(outer, {"later.txt": ""}))
    link_submodule(repository, "lib/outer", "../outer.git", pinned)
    url = [server.add_repository(folder, f"{folder.name}.git") for folder in (inner, outer, repository)][-1]

    fetched, tree = fetch(url)
    assert [module.path for module in fetched.source.submodules] == ["lib/outer", "lib/outer/inner"]
    assert (tree / "lib/outer/inner/deep.txt").read_text() == "deep"
    assert not (tree / "lib/outer/later.txt").exists()
    assert git(tree, "status", "--porcelain") == ""


def test_a_submodule_reaches_only_allowed_hosts_even_by_redirect(fetch, repository, server, tmp_path):
    dependency = write(tmp_path / "dep", {"b.txt": ""})
    pinned = commit(dependency)
    with FileServer(tmp_path / "other", "127.0.0.2") as other:
        server.redirects["/moved.git"] = other_url = other.add_repository(dependency, "dep.git")
        for number, url in enumerate([str(dependency), other_url, f"{server.url}/moved.git"]):
            link_submodule(repository, "dep", url, pinned)
            source = server.add_repository(repository, f"app{number}.git")
            with pytest.raises(InputError) as refusal:
                fetch(source)
            assert refusal.value.code == "address-not-allowed"
            assert other.requests == []
        assert (fetch(source, allowed_hosts="127.0.0.2")[1] / "dep/b.txt").exists()


def test_uncommitted_changes_are_included_only_when_requested(fetch, repository):
    clean = fetch(repository, as_it_stands=True)[0].source
    assert clean == fetch(repository, "main")[0].source
    write(repository, {"a.txt": "edited", "new.txt": "", "staged.txt": "", "junk.o": ""})
    git(repository, "add", "staged.txt")

    fetched, tree = fetch(repository, as_it_stands=True)
    assert names(tree) == {".gitignore", "a.txt", "new.txt", "staged.txt"}
    assert (tree / "a.txt").read_text() == "edited"
    assert fetched.source.commit == clean.commit
    assert git(tree, "ls-files").split() == [".gitignore", "a.txt", "staged.txt"]
    assert fetch(repository)[0].source == fetch(repository, "main", as_it_stands=True)[0].source == clean


def test_commands_in_a_folders_git_configuration_are_not_executed(fetch, repository, tmp_path):
    commit(write(repository, {".gitattributes": "* filter=spy"}))
    for key in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge", "uploadpack.packObjectsHook"):
        git(repository, "config", key, f"touch {tmp_path}/ran; cat")
    write(repository, {"a.txt": "edited"})
    assert (fetch(repository, as_it_stands=True)[1] / "a.txt").read_text() == "edited"
    assert not (tmp_path / "ran").exists()


def test_a_plain_folder_has_one_hash_wherever_it_is_and_whatever_was_built_in_it(fetch, tmp_path):
    files = {"setup.py": "", "build/helper.cmake": ""}
    leftovers = {"env/pyvenv.cfg": "", "__pycache__/a.pyc": "", "out/a.whl": "", "out/a.whl.lock.json": ""}
    first, tree = fetch(write(tmp_path / "one", files | leftovers))
    (write(tmp_path / "two", files) / "setup.py").chmod(0o600)
    assert source_identity(first.source) == source_identity(fetch(tmp_path / "two")[0].source)
    assert names(tree) == set(files)
    with pytest.raises(InputError, match="not a git repository"):
        fetch(tmp_path / "one", "main")


def test_a_zip_sdist_loses_its_top_folder(fetch, tmp_path):
    with zipfile.ZipFile(tmp_path / "a-1.zip", "w") as archive:
        archive.writestr("a-1/setup.py", "")
    assert names(fetch(tmp_path / "a-1.zip")[1]) == {"setup.py"}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("requirements.txt", "numpy==2.0\n", "is a list of requirements"),
        ("Requirements-Dev.TXT", "\ufeffnumpy\r\n", "give each as pypi:NAME==VERSION"),
        ("pyproject.toml", "[project]", "Give the folder"),
        ("setup.py", "import setuptools", "Give the folder"),
        ("wheelyard.toml", "gcc = 9", "--recipe"),
        ("a.whl.lock.json", "{}", "wheelyard rebuild"),
        ("a-1.tar.gz", "\n<!DOCTYPE html>", "is a web page"),
        ("a-1.tar.gz", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a-1.tar.gz", "", "is an empty file"),
        ("a.tar", {"lock.json": "{}", f"files/{'0' * 64}": ""}, "is a bundle"),
        ("a.tar", {"manifest.json": "{}", "admin-token": ""}, "wheelyard restore"),
    ],
)
def test_a_file_that_is_no_source_is_named_with_what_to_do(fetch, tmp_path, name, content, said):
    make_tar(tmp_path / name, content) if isinstance(content, dict) else (tmp_path / name).write_text(content)
    with pytest.raises(InputError) as refusal:
        fetch(tmp_path / name)
    assert refusal.value.code == "not-a-source"
    assert said in f"{refusal.value.message} {refusal.value.hint}"


def test_a_wheel_is_no_source_under_any_name_or_at_a_url(fetch, server, tmp_path):
    wheel = make_wheel(server.folder, "demo", "1.0")
    (tmp_path / "renamed.zip").write_bytes(wheel.read_bytes())
    for source in (tmp_path / "renamed.zip", wheel, f"{server.url}/{wheel.name}#sha256=0"):
        with pytest.raises(InputError, match="is a wheel") as refusal:
            fetch(source)
    assert "pypi:demo==1.0" in refusal.value.hint


def test_a_repository_that_is_named_like_a_file_is_told_of_its_unknown_ref(fetch, server, repository):
    git(repository, "clone", "--quiet", "--bare", ".", str(server.folder / "llms.txt"))
    git(server.folder / "llms.txt", "update-server-info")
    with pytest.raises(InputError, match="has no branch, tag or commit 'mian'"):
        fetch(f"{server.url}/llms.txt", "mian")


@pytest.mark.parametrize("name", ["d", "a-longer-name"])
def test_a_very_deep_source_folder_is_refused_by_the_limit(fetch, tmp_path, name):
    nest(folder := write(tmp_path / "app", {"setup.py": ""}), 1200, name)
    try:
        with pytest.raises(InputError, match="nested more than 200 levels deep"):
            fetch(folder)
    finally:
        remove_tree(folder)  # pytest could not


def test_an_sdist_is_a_source_under_any_name(fetch, server):
    for name in ("A-1.TAR", "a.txt"):
        make_tar(server.folder / name, {"lock.json": "{}", "setup.py": ""})
    for source in (f"{server.url}/A-1.TAR", server.folder / "a.txt"):
        assert names(fetch(source)[1]) == {"lock.json", "setup.py"}


def test_an_archive_writes_nothing_outside_its_tree(fetch, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for members in (
        {f"{outside}/x": "x"},
        {f"a/../../../../../../../..{outside}/x": "x"},
        {"a/link": ("link", str(outside)), "a/link/x": "x"},
        {"a/link": ("link", str(outside)), "a/link/x": ("link", "y")},
    ):
        with pytest.raises(InputError, match="cannot be unpacked"):
            fetch(make_tar(tmp_path / "a.tar", members))
        assert list(outside.iterdir()) == []


def test_a_link_in_the_project_cannot_make_the_worker_read_another_file(tmp_path):
    write(tmp_path, {"secret": "hunter2", "project/setup.py": ""})
    (tmp_path / "project/pyproject.toml").symlink_to(tmp_path / "secret")
    with pytest.raises(InputError, match="leaves the project"):
        find_recipe(tmp_path / "project", Target("3.12"), print)


def test_the_nothing_to_build_error_lists_buildable_subfolders(tmp_path):
    with pytest.raises(InputError) as refusal:
        read_build_system(write(tmp_path, {"bindings/python/setup.py": ""}), Plan())
    assert "bindings/python" in refusal.value.hint


def test_a_symlink_cannot_redirect_a_submodule_into_the_git_folder(fetch, repository, tmp_path):
    link_submodule(repository, "dep", "../dep", commit(write(tmp_path / "dep", {"config": ""})))
    (repository / "dep").rmdir()
    (repository / "dep").symlink_to(".git")
    with pytest.raises(InputError, match="a link or another file is in its place"):
        fetch(repository, as_it_stands=True)


def test_a_killed_fetch_does_not_break_the_mirror(fetch, repository, tmp_path):
    fetch(repository, cache=tmp_path / "cache")
    (next(tmp_path.glob("cache/git/*/refs/heads")) / "main.lock").touch()
    head = commit(repository)
    assert fetch(repository, cache=tmp_path / "cache")[0].source.commit == head


def test_a_partial_clone_builds_from_its_working_tree_but_not_from_a_ref(fetch, repository, tmp_path):
    commit(write(repository, {"a.txt": "two"}))
    git(repository, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repository.as_uri(), "partial")
    assert (fetch(tmp_path / "partial", as_it_stands=True)[1] / "a.txt").read_text() == "two"
    with pytest.raises(InputError, match="partial clone"):
        fetch(tmp_path / "partial", "main")


def test_a_git_hosts_server_error_is_a_service_error(fetch, server):
    server.failures["/app.git/info/refs"] = 9
    with pytest.raises(ServiceError, match="503"):
        fetch(f"{server.url}/app.git")


def test_a_file_name_that_is_not_utf8_is_refused_before_building(fetch, repository):
    (repository / "caf\udce9.txt").touch()
    git(repository, "add", "--all")
    with pytest.raises(InputError, match="not UTF-8"):
        fetch(repository, as_it_stands=True)


def test_a_branch_cannot_pose_as_a_tag(fetch, repository):
    tagged = git(repository, "rev-parse", "HEAD")
    git(repository, "tag", "v1")
    git(repository, "update-ref", "refs/heads/refs/tags/v1", commit(repository))
    assert fetch(repository, "refs/tags/v1")[0].source.commit == tagged


def test_a_named_commit_keeps_its_refs_channel_only_if_the_ref_leads_to_it(fetch, repository):
    first = git(repository, "rev-parse", "HEAD")
    git(repository, "tag", "-a", "v1", "-m", "One")
    second = commit(repository)
    stray = git(repository, "commit-tree", "-m", "Of a fork", "-p", first, "HEAD^{tree}")
    git(repository, "update-ref", "refs/pull/1/head", stray)

    def outcome(ref, named):
        fetched, tree = fetch(repository.as_uri(), ref, named)
        codes = [finding.code for finding in fetched.findings]
        return git(tree, "rev-parse", "HEAD"), fetched.ref.channel("v*"), fetched.source.branch, codes

    left = ["commit-not-on-ref"]
    assert outcome("main", first) == (first, "branch/main", "main", [])
    assert outcome("v1", git(repository, "rev-parse", "v1")) == (first, "release", None, [])
    assert outcome("refs/pull/1/head", stray) == (stray, f"commit/{stray}", None, [])
    assert outcome("v1", second) == (second, f"commit/{second}", None, left)
    assert outcome("main", stray) == (stray, f"commit/{stray}", "main", left)
    assert outcome("refs/heads/deleted", second) == (second, f"commit/{second}", "deleted", left)
    with pytest.raises(InputError, match="does not have the commit aaaa"):
        outcome("main", "a" * 40)


def sha256_repository(folder, files):
    git(write(folder, files), "init", "--quiet", "--initial-branch=main", "--object-format=sha256")
    return commit(folder)


def test_a_sha256_repository_is_fetched_as_any_other(fetch, server, tmp_path):
    app, pinned = tmp_path / "app", sha256_repository(tmp_path / "dep", {"b.txt": "dep"})
    sha256_repository(app, {"a.txt": "one"})
    assert fetch(app, as_it_stands=True)[0].source.snapshot is None
    head = link_submodule(app, "dep", "../dep", pinned)
    git(app, "tag", "-a", "v1", "-m", "One")
    server.add_repository(tmp_path / "dep", "dep")
    url = server.add_repository(app, "app")
    git(server.folder / "dep", "symbolic-ref", "HEAD", "refs/heads/unborn")
    git(app, "checkout", "--quiet", "--detach")
    for source, ref in ((url, None), (url, head), (app, head[:45]), (app, None)):
        fetched, tree = fetch(source, ref)
        assert fetched.source.commit == head
        assert git(tree, "describe", "--dirty") == "v1"
        assert (tree / "dep/b.txt").read_text() == "dep"
    assert (fetch(write(app, {"a.txt": "edited"}), as_it_stands=True)[1] / "a.txt").read_text() == "edited"


def test_the_mirror_follows_a_repository_that_is_made_again_in_the_other_format(fetch, repository):
    fetch(repository)
    remove_tree(repository)
    head = sha256_repository(repository, {"a.txt": "again"})
    assert fetch(repository)[0].source.commit == head


def test_a_private_submodule_gets_the_token_after_a_redirect_or_in_place_of_ssh(fetch, repository, server, tmp_path):
    pinned = commit(write(tmp_path / "dep", {"b.txt": ""}))
    server.add_repository(tmp_path / "dep", "dep.git")
    server.require_login("x-access-token", "secret")
    server.redirects["/dep/"] = "/dep.git/"
    link_submodule(repository, "plain", "../dep", pinned)
    link_submodule(repository, "ssh", f"ssh://git@127.0.0.1:{free_port()}/dep.git", pinned)
    tree = fetch(server.add_repository(repository, "app.git"), token="secret")[1]
    assert {"plain/b.txt", "ssh/b.txt"} <= names(tree)


def test_a_redirect_takes_no_token_to_another_host_and_cannot_loop(fetch, repository, server, tmp_path):
    link_submodule(repository, "dep", "../dep", commit(write(tmp_path / "dep", {"b.txt": ""})))
    source = server.add_repository(repository, "app.git")
    server.require_login("x-access-token", "secret")
    with FileServer(tmp_path / "other", "127.0.0.2") as other:
        other.password = server.password
        for target, words in (
            (other.add_repository(tmp_path / "dep", "dep.git") + "/", "could not read Username"),
            ("/dep/", "no repository is there"),
            ("/sign-in?next=", "redirects to .*/sign-in, and no repository"),
        ):
            server.redirects["/dep/"] = target
            with pytest.raises(InputError, match=words):
                fetch(source, token="secret", allowed_hosts="127.0.0.2")
        assert {headers.get("Authorization") for _, headers in other.requests} == {None}
