"""Each tool downloads unchanged, and its build gives the same bytes once the servers are gone."""

import hashlib
import json
import textwrap

import pytest

from support.downloading import Servers, downloading_project, got_by, library, lock_of
from support.projects import commit, link_submodule, make_sdist, write
from support.registries import REGISTRY, CrateRegistry
from wheelyard.core.files import remove_tree

pytestmark = pytest.mark.sandbox


@pytest.fixture
def servers(tmp_path, wheelyard):
    with Servers(tmp_path, wheelyard) as running:
        yield running


def archive_on(server, folder, name):
    path = make_sdist(write(folder / name, {"value": name}), server.folder, name)
    return f"URL {server.url}/{path.name} URL_HASH SHA256={hashlib.sha256(path.read_bytes()).hexdigest()}"


def cmake_lists(fetched, more=""):
    """Copies the `value` of each thing that FetchContent is told to get."""
    parts = (
        f"FetchContent_Declare({name} {how})\nFetchContent_MakeAvailable({name})\n"
        f"configure_file(${{{name}_SOURCE_DIR}}/value ${{CMAKE_SOURCE_DIR}}/got/{name} COPYONLY)\n"
        for name, how in fetched.items()
    )
    start = "cmake_minimum_required(VERSION 3.24)\nproject(demo NONE)\ninclude(FetchContent)\n"
    return start + "".join(parts) + textwrap.dedent(more)


def reading_with(module, call, url):
    return f"""python -c 'import {module}; print({module}.{call % json.dumps(url)})' > got/{module}"""


def check_rebuilds_from_its_bundle(wheelyard, servers, first, tmp_path):
    assert first.build["verdict"] == "reproducible", first.log
    assert (first.warnings, first.build["hermetic"]) == ([], True)
    if "dependencies" not in first.lock["inputs"]:  # for a bundle, pinned crates are looked up in their registry
        servers.close()
    bundled = wheelyard.run("bundle", lock_of(first), "x.tar")
    assert bundled.code == 0, bundled.log
    servers.close()
    nothing = {"data": tmp_path / "new-data", "cache": tmp_path / "new-cache"}
    nothing |= {"python_index": servers.files.index, "conda_channel": servers.files.url}
    again = wheelyard.run("rebuild", "x.tar", "--json", **nothing)
    assert again.wheel.read_bytes() == first.wheel.read_bytes()
    for large in ("x.tar", "new-cache"):
        remove_tree(tmp_path / large)


def test_cmake_git_pip_and_urllib_are_recorded_and_then_replayed_with_the_server_gone(wheelyard, servers, tmp_path):
    files = servers.files
    library(tmp_path / "library")
    repository = files.add_repository(tmp_path / "library", "library.git")
    files.add_wheel("helper", "1.5")
    fetched = {"url": archive_on(files, tmp_path, "packed"), "tag": f"GIT_REPOSITORY {repository} GIT_TAG v1"}
    # Python before 3.12 asks for its tunnel in this version.
    old_urllib = f"""
        import http.client, urllib.request
        http.client.HTTPConnection._http_vsn_str = "HTTP/1.0"
        print(urllib.request.urlopen({files.add("a.txt", "read")!r}).read().decode())
    """
    script = f"""
        cmake -B build
        git -C build/_deps/tag-src show origin/main:value > got/shown
        pip install --no-compile --index-url {files.index} helper
        python -c 'import helper; print(helper.version)' > got/pip
        python old_urllib.py > got/urllib.request
    """
    sources = {"CMakeLists.txt": cmake_lists(fetched), "old_urllib.py": old_urllib}
    project = downloading_project(tmp_path / "app", script, sources)
    first = wheelyard.build(project, *servers.flags)
    assert first.warnings == []
    assert got_by(first) == {
        "url": "packed",
        "tag": "tagged",
        "shown": "newest",
        "pip": "1.5",
        "urllib.request": "read",
    }
    servers.close()
    assert wheelyard.run("rebuild", lock_of(first), "--json").wheel.read_bytes() == first.wheel.read_bytes()


@pytest.mark.long
def test_every_tool_rebuilds_from_the_bundle(wheelyard, servers, tmp_path, each_sandbox):
    wheelyard.settings["sandbox"] = each_sandbox
    files, gitea = servers.files, servers.start_gitea()
    # A repository each, so that no use can lean on what another has had recorded.
    names = ("tag", "hash", "shallow", "inner", "external", "cloned")
    hashed = {name: library(tmp_path / "git" / name) for name in names}
    urls = {name: gitea.publish(tmp_path / "git" / name, name) for name in names}
    commit(outer := write(tmp_path / "outer", {"other": ""}))
    (outer / "value").symlink_to("inner/value")
    link_submodule(outer, "inner", "../inner.git", hashed["inner"])
    fetched = {
        "url": archive_on(files, tmp_path, "packed"),
        "tag": f"GIT_REPOSITORY {urls['tag']} GIT_TAG v1",
        "hash": f"GIT_REPOSITORY {urls['hash']} GIT_TAG {hashed['hash']}",
        "shallow": f"GIT_REPOSITORY {urls['shallow']} GIT_TAG v1 GIT_SHALLOW TRUE",
        "submodule": f"GIT_REPOSITORY {gitea.publish(outer, 'outer')} GIT_TAG main",
    }
    copy = 'CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND cp <SOURCE_DIR>/value ${CMAKE_SOURCE_DIR}/got'
    more = f"""
        file(DOWNLOAD {files.add("file.txt", "file")} ${{CMAKE_SOURCE_DIR}}/got/file TLS_VERIFY ON)
        include(ExternalProject)
        ExternalProject_Add(one {archive_on(files, tmp_path, "external")} {copy}/external-url)
        ExternalProject_Add(two GIT_REPOSITORY {urls["external"]} GIT_TAG origin/main {copy}/external-git)
    """
    files.add_wheel("helper", "1.5", depends=["other"])
    files.add_wheel("other", "2.5")
    script = f"""
        cmake -B build
        cmake --build build
        cmake -B build
        git clone {urls["cloned"]} && git -C cloned describe --abbrev=0 > got/git
        curl -fsSL {files.add("curl.txt", "curl")} > got/curl
        wget -O got/wget {files.add("wget.txt", "wget")}
        pip install --index-url {files.index} helper
        python -c 'import other; print(other.version)' > got/pip-install
        python -m pip download --index-url {files.index} --dest downloaded other && ls downloaded > got/pip-download
        {reading_with("urllib.request", "urlopen(%s).read().decode()", files.add("urllib.txt", "urllib"))}
        {reading_with("requests", "get(%s).text", files.add("requests.txt", "requests"))}
        {reading_with("httpx", "get(%s).text", files.add("httpx.txt", "httpx"))}
    """
    options = {"requires": ["requests", "httpx"], "recipe": 'packages = ["curl", "wget"]'}
    project = downloading_project(tmp_path / "app", script, {"CMakeLists.txt": cmake_lists(fetched, more)}, **options)
    first = wheelyard.build(project, "--verify", *servers.flags)
    assert got_by(first) == {
        **{name: name for name in ("file", "curl", "wget", "requests", "httpx")},
        "url": "packed",
        "tag": "tagged",
        "hash": "hashed",
        "shallow": "tagged",
        "submodule": "hashed",
        "external-url": "external",
        "external-git": "newest",
        "git": "v1",
        "urllib.request": "urllib",
        "pip-install": "2.5",
        "pip-download": "other-2.5-py3-none-any.whl",
    }
    check_rebuilds_from_its_bundle(wheelyard, servers, first, tmp_path)


@pytest.mark.long
def test_the_cmake_wheel_rebuilds_from_the_bundle(wheelyard, servers, tmp_path, each_sandbox):
    wheelyard.settings["sandbox"] = each_sandbox
    library(tmp_path / "library")
    repository = servers.start_gitea().publish(tmp_path / "library", "library")
    fetched = {"url": archive_on(servers.files, tmp_path, "packed"), "tag": f"GIT_REPOSITORY {repository} GIT_TAG v1"}
    more = f"file(DOWNLOAD {servers.files.add('file.txt', 'file')} ${{CMAKE_SOURCE_DIR}}/got/file TLS_VERIFY ON)"
    # As scikit-build-core does, this runs the wheel's own program, and no wrapper.
    script = """"$(python -c 'import cmake; print(cmake.CMAKE_BIN_DIR)')/cmake" -B build"""
    lists = {"CMakeLists.txt": cmake_lists(fetched, more)}
    project = downloading_project(tmp_path / "app", script, lists, requires=["cmake"])
    first = wheelyard.build(project, "--verify", *servers.flags)
    assert got_by(first) == {"url": "packed", "tag": "tagged", "file": "file"}
    check_rebuilds_from_its_bundle(wheelyard, servers, first, tmp_path)


@pytest.mark.long
def test_python_2_rebuilds_from_the_bundle(wheelyard, servers, tmp_path, each_sandbox):
    wheelyard.settings["sandbox"] = each_sandbox
    # It cannot match a certificate to an IP address.
    url = servers.files.add("a.txt", "read").replace("127.0.0.1", "localhost")
    servers.flags = ["--allow-host", f"localhost:{servers.files.port}"]
    setup = f"""
        import urllib, urllib2
        from setuptools import setup
        open("demo.py", "w").write("# %s %s" % (urllib2.urlopen({url!r}).read(), urllib.urlopen({url!r}).read()))
        setup(name="demo", version="1.0", py_modules=["demo"])
    """
    first = wheelyard.build(write(tmp_path / "app", {"setup.py": setup}), "--python", "2.7", "--verify", *servers.flags)
    assert first.member("demo.py") == b"# read read"
    check_rebuilds_from_its_bundle(wheelyard, servers, first, tmp_path)


def rust_program(name, dependencies):
    """It prints each dependency's VALUE."""
    printed = "".join(f'print!("{{}} ", {each}::VALUE);' for each in dependencies)
    listed = "".join(f"{each} = {how}\n" for each, how in dependencies.items())
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n[workspace]\n[dependencies]\n{listed}'
    return {"Cargo.toml": manifest, "src/main.rs": f"fn main() {{ {printed} }}"}


@pytest.mark.long
def test_cargo_fetches_only_what_cannot_be_pinned(wheelyard, servers, tmp_path, each_sandbox):
    files, gitea = servers.files, servers.start_gitea()
    public, other = CrateRegistry(files), CrateRegistry(files, "other")
    wheelyard.settings |= {"sandbox": each_sandbox, "crate_index": public.url}
    code = 'pub const VALUE: &str = "{}";'.format
    locked = public.add("pinned", "1.0.0", code("pinned"))
    locked += other.add("elsewhere", "1.0.0", code("elsewhere")).replace(REGISTRY, f"sparse+{other.url}/")
    locked += '[[package]]\nname = "demo"\nversion = "1.0.0"\ndependencies = ["elsewhere", "pinned"]\n'
    public.add("unpinned", "1.0.0", code("unpinned"))
    manifest = '[package]\nname = "cloned"\nversion = "1.0.0"\n'
    commit(crate := write(tmp_path / "crate", {"Cargo.toml": manifest, "src/lib.rs": code("cloned")}))
    tool = rust_program("tool", {"unpinned": '"1"', "cloned": f'{{ git = "{gitea.publish(crate, "crate")}" }}'})
    commit(write(tmp_path / "tool", tool))
    script = f"""
        cargo run > got/own
        CARGO_HOME=$PWD/home cargo run > got/own-home
        git clone {gitea.publish(tmp_path / "tool", "tool")}
        cargo run --manifest-path tool/Cargo.toml > got/downloaded
    """
    # The test's server stands in for the public registry.
    configuration = f"""
        source.crates-io.replace-with = "mirror"
        source.mirror.registry = "sparse+{public.url}/"
        registries.other.index = "sparse+{other.url}/"
    """
    own = rust_program("demo", {"pinned": '"1"', "elsewhere": '{ version = "1", registry = "other" }'})
    own |= {"Cargo.lock": f"version = 3\n{locked}", ".cargo/config.toml": configuration}
    project = downloading_project(tmp_path / "app", script, own, recipe='packages = ["rust"]')
    first = wheelyard.build(project, "--verify", *servers.flags)
    assert got_by(first) == {"own": "pinned elsewhere", "own-home": "pinned elsewhere", "downloaded": "unpinned cloned"}
    inputs = first.lock["inputs"]
    assert [each["name"] for each in inputs["dependencies"]["crates"]] == ["pinned"]
    archives = [each["url"].rpartition("/")[2] for each in inputs["downloads"] if each["url"].endswith(".crate")]
    assert archives == ["unpinned-1.0.0.crate", "elsewhere-1.0.0.crate"]
    check_rebuilds_from_its_bundle(wheelyard, servers, first, tmp_path)
