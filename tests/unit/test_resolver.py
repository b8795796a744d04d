import hashlib
import ssl
from http.server import SimpleHTTPRequestHandler

import pytest

from support.projects import make_wheel, write
from support.servers import FileServer
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import BuildFailedError, InputError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.setup import BuilderSetup, default_builder_image
from wheelyard.workers.requirements.supplier import RequirementSupplier
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sources.index import PackageIndex


@pytest.fixture
def resolve(server, tmp_path):
    def run(*requirements, python="3.12", refresh=False, hosts=(), **settings):
        settings = Settings(data=tmp_path / "data", cache=tmp_path / "cache", python_index=server.index, **settings)
        context = BuildContext.create(WorkerResources(settings), tmp_path, "test", Progress(print))
        context.resources.downloader.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading CAs is slow
        builder = Builder(context, BuilderSetup(Target(python), default_builder_image(Target(python)), "2.28"))
        allowed = AllowedAddresses(frozenset(hosts), local_paths=False)
        supplier = RequirementSupplier(context, builder, allowed, refresh=refresh)
        pins = supplier.resolve(read_requirements(tmp_path, requirements, allowed, print))
        return [pin.filename.removesuffix("-py3-none-any.whl") for pin in pins]

    return run


def test_markers_tags_and_requires_python_follow_the_target(server, resolve):
    server.add_wheel("a", "1.0", depends=["b; python_version < '3.10'", "c; sys_platform == 'win32'"])
    server.add_wheel("a", "2.0", requires_python=">=3.10")
    server.add_wheel("a", "3.0", tag="cp312-cp312-manylinux_2_34_x86_64")
    server.add_wheel("a", "4.0rc1")
    for tag in ("py3-none-any", "cp39-cp39-manylinux2014_x86_64", "cp39-cp39-win_amd64"):
        server.add_wheel("b", "1.0", tag=tag)
    assert resolve("a") == ["a-2.0"]
    assert resolve("a", python="3.9") == ["a-1.0", "b-1.0-cp39-cp39-manylinux2014_x86_64.whl"]
    assert resolve("a>=4.0rc1") == ["a-4.0rc1"]


def test_extras_and_backtracking(server, resolve):
    server.add_wheel("a", "1.0", depends=["c<2; extra == 'more-speed'"])
    server.add_wheel("a", "2.0", depends=["c>=2; extra == 'more-speed'"])
    server.add_wheel("b", "1.0", depends=["c<2"])
    for version in ("1.0", "2.0"):
        server.add_wheel("c", version)
    assert resolve("a") == ["a-2.0"]
    assert resolve("A[More_Speed]", "b") == ["a-1.0", "b-1.0", "c-1.0"]


def test_a_yanked_file_is_taken_only_when_pinned(server, resolve):
    old, new = (server.add_wheel("a", version).name for version in ("1.0", "2.0"))
    (server.folder / "simple/a/index.html").write_text(
        f'<a href="{old}">{old}</a><a href="{new}" data-yanked>{new}</a>'
    )
    assert resolve("a") == ["a-1.0"]
    assert resolve("a==2.0") == ["a-2.0"]


def test_a_yanked_wheel_never_beats_a_file_that_is_not(server, resolve):
    plain = server.add_wheel("a", "1.0").name
    better = [server.add_wheel("a", "1.0", build="1").name, server.add_wheel("a", "1.0+local").name]
    links = [f'<a href="{plain}">{plain}</a>', *(f'<a href="{name}" data-yanked="">{name}</a>' for name in better)]
    (server.folder / "simple/a/index.html").write_text("".join(links))
    assert resolve("a==1.0") == ["a-1.0"]


def test_a_yanked_sdist_is_taken_only_for_the_lock_that_has_it(server, tmp_path):
    links = f'<a href="a-1.tar.gz#sha256={"1" * 64}" data-yanked>a-1.tar.gz</a><a href="a-1.zip">a-1.zip</a>'
    write(server.folder, {"simple/a/index.html": links})
    index = PackageIndex(server.index, Downloader(tmp_path, tries=1), Progress(print))
    assert [index.sdist("a", "1", locked).filename for locked in (None, "1" * 64)] == ["a-1.zip", "a-1.tar.gz"]


@pytest.mark.parametrize("malformed", ["b (>=1.0.*)", "b >dev", "b; python_version ~= 'x'", "b=1; extra == 'unused'"])
def test_a_release_with_malformed_dependencies_is_skipped(server, resolve, capsys, malformed):
    server.add_wheel("a", "1.0")
    server.add_wheel("a", "2.0", depends=[malformed])
    assert resolve("a[more]") == ["a-1.0"]
    assert "a 2.0 has malformed metadata" in capsys.readouterr().out
    with pytest.raises(BuildFailedError, match=r"Nothing satisfies a==2.0. a 2.0 has malformed metadata"):
        resolve("a==2.0")


def test_constraints_limit_versions_and_install_nothing(server, resolve, tmp_path):
    server.add_wheel("a", "1.0", depends=["b"])
    for version in ("1.0", "2.0"):
        server.add_wheel("b", version)
    write(tmp_path, {"c.txt": "B<2\nunused==1\na<1; python_version < '3'"})
    assert resolve("a") == ["a-1.0", "b-2.0"]
    assert resolve("a", "-c c.txt") == ["a-1.0", "b-1.0"]
    with pytest.raises(BuildFailedError, match="b>=2 and the constraint b<2"):
        resolve("b>=2", "-c c.txt")


def test_options_reach_a_requirement_and_its_dependencies_only(server, resolve):
    for name in "abc":
        for version in ("1.0", "2.0rc1"):
            server.add_wheel(name, version, depends=["b"] * (name == "a"))
    assert resolve("a --pre", "c") == ["a-2.0rc1", "b-2.0rc1", "c-1.0"]
    assert resolve("--pre", "c") == ["c-2.0rc1"]
    assert resolve("a --no-deps") == ["a-1.0"]
    assert resolve("a --no-deps", "a>=1") == ["a-1.0", "b-1.0"]


def test_an_sdist_is_passed_over_on_request(server, resolve):
    server.add_wheel("a", "1.0")
    write(server.folder, {"simple/a/a-2.0.tar.gz": "no archive"})
    assert resolve("a --only-binary :all:") == resolve("a --prefer-binary") == ["a-1.0"]
    with pytest.raises(BuildFailedError, match="Nothing satisfies a<2"):
        resolve("a<2 --only-binary :all: --no-binary A")


def test_hashes_choose_the_file(server, resolve):
    plain, _ = server.add_wheel("a", "1.0"), server.add_wheel("a", "1.0", build="1", code="changed")
    assert resolve(f"a==1.0 --hash=sha256:{hashlib.sha256(plain.read_bytes()).hexdigest()}") == ["a-1.0"]
    for requirement in ("a==1.0", f"{server.index}/a/{plain.name}"):
        with pytest.raises(BuildFailedError, match="--hash options"):
            resolve(f"{requirement} --hash=sha256:{'0' * 64}", hosts=["127.0.0.1"])


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("--extra-index-url {url}/own", ["a-2.0", "b-3.0"]),
        ("--index-url {url}/own", ["a-2.0", "b-2.0"]),
        ("--index {url}/own", ["a-2.0", "b-2.0"]),
        ("--find-links {url}/own/a/", ["a-2.0", "b-3.0"]),
    ],
)
def test_other_indexes_are_searched_as_pip_and_uv_search_them(server, resolve, options, chosen):
    for name, version in (("a", "1.0"), ("b", "3.0"), ("c", "1.0")):
        server.add_wheel(name, version)
    make_wheel(server.folder / "own/a", "a", "2.0", depends=["b"])
    make_wheel(server.folder / "own/b", "b", "2.0")
    assert resolve(f"a {options.format(url=server.url)}", "c", hosts=["127.0.0.1"]) == [*chosen, "c-1.0"]


def test_a_page_of_links_can_replace_every_index(server, resolve):
    server.add_wheel("a", "2.0")
    make_wheel(server.folder / "links", "a", "1.0")
    assert resolve("a", "--no-index", f"-f {server.url}/links/", hosts=["127.0.0.1"]) == ["a-1.0"]


def test_an_extra_index_may_answer_403_for_a_project_that_it_lacks_but_not_401(server, resolve, tmp_path):
    class Forbidding(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(self.path.split("/")[1]))

    server.add_wheel("a", "1.0")
    with type("Bucket", (FileServer,), {"handler": Forbidding})(tmp_path / "bucket") as bucket:
        assert resolve(f"a --extra-index-url {bucket.url}/403", hosts=["127.0.0.1"]) == ["a-1.0"]
        with pytest.raises(InputError, match="HTTP 401"):
            resolve(f"a --extra-index-url {bucket.url}/401", hosts=["127.0.0.1"])


def test_another_index_cannot_lead_away_from_the_allowed_hosts(server, resolve):
    name, elsewhere = server.add_wheel("a", "1.0").name, server.index.replace("127.0.0.1", "localhost")
    write(server.folder, {"linking/a/index.html": f'<a href="{elsewhere}/a/{name}">{name}</a>'})
    server.redirects["/moving"] = elsewhere
    for index in ("linking", "moving"):
        with pytest.raises(InputError, match="localhost is not an allowed host"):
            resolve(f"a --index-url {server.url}/{index}", hosts=["127.0.0.1"])


@pytest.mark.parametrize(
    ("name", "tag", "said"),
    [("b", "py3-none-any", "required as b, but it is the package a"), ("a", "cp39-cp39-win_amd64", "on Python 3.12")],
)
def test_a_url_must_give_the_package_for_the_target(server, resolve, name, tag, said):
    with pytest.raises(BuildFailedError, match=said):
        resolve(f"{name} @ {server.index}/a/{server.add_wheel('a', '1.0', tag=tag).name}", hosts=["127.0.0.1"])


def test_a_resolution_is_kept_until_refreshed_or_old(server, resolve):
    server.add_wheel("a", "1.0")
    resolve("a")
    server.add_wheel("a", "2.0")
    server.requests.clear()
    assert resolve("a") == ["a-1.0"]
    assert server.requests == []
    assert resolve("a", refresh=True) == ["a-2.0"]
    server.add_wheel("a", "3.0")
    assert resolve("a", resolution_hours=0) == ["a-3.0"]


def test_a_conflict_names_who_wants_what(server, resolve):
    server.add_wheel("a", "1.0", depends=["b>=2"])
    server.add_wheel("b", "1.0")
    with pytest.raises(BuildFailedError, match=r"b>=2 \(needed by a 1.0\). Versions of b for Python 3.12: 1.0"):
        resolve("a")
    with pytest.raises(BuildFailedError, match="no project 'nowhere'"):
        resolve("nowhere")


def test_a_requirements_url_needs_an_allowed_host_every_time(server, resolve):
    wheel = server.add_wheel("a", "1.0")
    requirement = f"a @ {server.index}/a/{wheel.name}"
    assert resolve(requirement, hosts=["127.0.0.1"]) == ["a-1.0"]
    for refused in (requirement, f"a @ {wheel.as_uri()}", f"a @ git+{server.url}/a.git"):
        with pytest.raises(InputError) as refusal:
            resolve(refused)
        assert refusal.value.code == "address-not-allowed"


@pytest.mark.parametrize(
    "requirement", ["a; python_version ~= 'abc'", "a @ https://[bad/a.whl", "a ==", "a @ {url}#sha256=/etc/hosts"]
)
def test_a_malformed_requirement_is_the_projects_fault(server, resolve, requirement):
    with pytest.raises((BuildFailedError, InputError)) as refusal:
        resolve(requirement.format(url=f"{server.url}/a-1-py3-none-any.whl"), hosts=["127.0.0.1"])
    assert refusal.value.code in ("bad-requirement", "bad-url")
