"""Reading a wheelhouse's requirements from each format, on this machine and from an upload."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from support.projects import make_wheel, write
from support.wheelhouse_records import package_in, wheelhouse_of
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_REQUIREMENT_FILES, MOST_REQUIREMENT_FILES, MOST_REQUIREMENTS
from wheelyard.recipes.requirement_sets.reading import files_to_upload, read_local, read_uploaded
from wheelyard.wheels.wheelhouse_files import render_pylock, render_requirements

ALLOWED = AllowedAddresses(frozenset({"own.test"}), local_paths=False)
A, B, COMMIT = "a" * 64, "b" * 64, "c" * 40
LOCK = 'lock-version = "1.0"\ncreated-by = "test"\n'
PROJECT = """\
[project]
name = "My.App"
requires-python = ">=3.10"
dependencies = [
    "base>=1",
    "win; os_name == 'nt'",
]
[project.optional-dependencies]
Fast_Mode = ["speedups"]
db = ["driver[binary]", "my-app[all]"]
all = ["my_app[fast-mode]; python_version < '3.13'", "my-app[db]"]
[dependency-groups]
lint = ["linter"]
dev = ["tester", {include-group = "Lint"}, "my-app[fast-mode]"]
"""


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(files, **options):
        write(tmp_path, files)
        return read_local(Path(next(iter(files))), ALLOWED, **options)

    return read


def uploaded(files, **options):
    return read_uploaded(files, next(iter(files)), ALLOWED, **options)


def texts(wanted):
    return [each.text for each in wanted.requirements.wanted]


def refusal(read, *arguments, **options):
    with pytest.raises(InputError) as caught:
        read(*arguments, **options)
    return f"{caught.value.message} {caught.value.hint}"


def locked(name, version="1.0", more="", url="https://files.test", sha256=A):
    wheel = f'{{url = "{url}/{name}-{version}-py3-none-any.whl", hashes = {{sha256 = "{sha256}"}}}}'
    return f'[[packages]]\nname = "{name}"\nversion = "{version}"\n{more}\nwheels = [{wheel}]\n'


def test_includes_constraints_hashes_and_options_are_read(local):
    files = {
        "deps/my list.in": f"a[x]==1 ; os_name == 'nt' \\\n --hash=sha256:{A}\n-r ../base.txt\n-c limits.txt\n",
        "base.txt": "b  # why\n--extra-index-url https://own.test/simple\n--pre\n",
        "deps/limits.txt": "b<2\n",
    }
    for wanted in (local(files), uploaded(files), read_uploaded(*files_to_upload(Path("deps/my list.in")), ALLOWED)):
        listed = wanted.requirements
        assert [(each.text, each.hashes) for each in listed.wanted] == [("a[x]==1 ; os_name == 'nt'", (A,)), ("b", ())]
        assert [each.text for each in listed.constraints] == ["b<2"]
        assert (listed.search.extra_indexes, listed.search.prereleases) == (("https://own.test/simple",), True)
        assert {each.search for each in listed.wanted} == {listed.search}
        assert wanted.findings == ()


def test_a_local_file_may_name_hosts_and_variables(local, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    wanted = local({"r.txt": "-i https://me:${TOKEN}@one.test/simple\nx @ git+ssh://git@two.test/x.git@v1\n"})
    assert wanted.requirements.search.index == "https://me:s3cret@one.test/simple"
    assert wanted.allowed.hosts == {"own.test", "one.test", "two.test"}
    assert "s3cret" not in refusal(local, {"r.txt": "x y @ https://me:${TOKEN}@one.test/x.zip"})
    assert "line 1 of r.txt, the variable UNSET_ONE is not set" in refusal(local, {"r.txt": "x==${UNSET_ONE}"})
    assert "${TOKEN} has no value" in refusal(files_to_upload, write(Path(), {"r.txt": "x==${TOKEN}"}) / "r.txt")


def test_local_paths_get_their_names(local, tmp_path):
    make_wheel(tmp_path / "dist", "one", "1.0")
    lines = ["-e .[test]", "./libs/a b ; os_name == 'posix'", "libs\\cfg", f"{tmp_path.as_uri()}/libs/old"]
    lines += ["dist/one-1.0-py3-none-any.whl", "given @ ./libs/cfg", "-e file:libs/cfg#egg=egg", "-f ../dist"]
    wanted = local(
        {
            "deps/r.txt": "\n".join(lines),
            "pyproject.toml": '[project]\nname = "Top"',
            "libs/a b/pyproject.toml": '[tool.poetry]\nname = "ab"',
            "libs/cfg/setup.cfg": "[metadata]\nname = cfg",
            "libs/old/setup.py": "import setuptools\nNAME = 'old'\nsetuptools.setup(name=NAME)",
        }
    )
    assert [text.replace(tmp_path.as_uri(), "~") for text in texts(wanted)] == [
        "top[test] @ ~",
        'ab @ ~/libs/a%20b ; os_name == "posix"',
        "cfg @ ~/libs/cfg",
        "old @ ~/libs/old",
        "one @ ~/dist/one-1.0-py3-none-any.whl",
        "given @ ~/libs/cfg",
        "egg @ ~/libs/cfg",
    ]
    assert wanted.requirements.search.link_pages == (f"{tmp_path.as_uri()}/dist",)
    assert "Write NAME @ ./x" in refusal(local, {"r.txt": "./x", "x/setup.py": "setup(**computed())"})
    assert "no file or folder './absent'" in refusal(local, {"r.txt": "./absent"})


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("-e git+https://own.test/o/My_Lib.git@feature/x", "my-lib"),
        ("git+https://own.test/o/mono#subdirectory=libs/part", "part"),
        ("git+https://own.test/o/repo#egg=other", "other"),
        ("https://own.test/o/repo/archive/refs/heads/main.zip", "repo"),
    ],
)
def test_a_bare_url_gets_a_name(url, name):
    assert texts(uploaded({"r.txt": url})) == [f"{name} @ {url.removeprefix('-e ')}"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("numpy 2", "not one requirement"),
        ("--nonsense", "--nonsense"),
        ("-r absent.txt", "absent.txt is not among those that were sent"),
        ("-r ../outside.txt", "is not among those that were sent"),
        ("-r https://own.test/r.txt", "save a copy"),
        ("-r r.txt", "includes itself"),
        ("-e .", "is a local path"),
        ("x @ file:///srv/x", "is a local path"),
        ("x @ git+file:///srv/x", "is a local path"),
        ("x @ ../x", "is a local path"),
        ("-f wheels", "is a local path"),
        ("x==${VERSION}", "fills in no variables"),
        ("x @ https://other.test/x-1.zip", "other.test, which is not an allowed host"),
        ("--extra-index-url https://other.test/simple", "not an allowed host"),
        ("x @ https://own.test/a/../x-1.zip", "not a supported URL"),
        ("x @ hg+https://own.test/x", "other than git"),
        ("x==1 --hash=sha512:ab", "no hash is a SHA-256"),
        (f"--hash=sha256:{A}", "follows no requirement"),
    ],
)
def test_an_uploaded_line_that_cannot_be_followed_is_named(line, said):
    message = refusal(uploaded, {"r.txt": f"fine\n\n{line}\n"})
    assert said in message
    assert "line 3 of r.txt" in message


def test_the_names_of_uploaded_files_are_checked():
    for name in ("../r.txt", "/r.txt", "C:\\r.txt", "", "a\0b"):
        assert "cannot be the name of a file" in refusal(uploaded, {name: "a"})
    assert "Two of the files" in refusal(uploaded, {"r.txt": "a", "./r.txt": "b"})
    wanted = uploaded({"./r.txt": "-r sub/a.txt", "sub\\a.txt": "a", "limits.txt": "a<1"})
    assert (texts(wanted), [each.code for each in wanted.findings]) == (["a"], ["unused-file"])


def test_input_past_a_limit_is_refused(local):
    assert "pass the limit" in refusal(uploaded, {f"{number}": "a" for number in range(MOST_REQUIREMENT_FILES + 1)})
    assert "pass the limit" in refusal(local, {"r.txt": "#" * (LARGEST_REQUIREMENT_FILES + 1)})
    assert "over 20,000" in refusal(uploaded, {"r.txt": "-U\n" * (MOST_REQUIREMENTS + 1)})


@pytest.mark.parametrize(
    ("name", "said"),
    [("uv.lock", "uv export"), ("Pipfile", "pipenv"), ("setup.py", "git URL"), ("environment.yml", "pip list")],
)
def test_other_formats_are_told_how_to_export(local, name, said):
    assert said in refusal(local, {name: "anything"})


def test_what_is_absent_is_not_taken_for_an_empty_list(local):
    assert "No such file" in refusal(read_local, Path("absent.txt"), ALLOWED)
    assert "names no package" in refusal(local, {"r.txt": "# nothing yet"})
    assert "has no extra 'x'" in refusal(local, {"r.txt": "a"}, extras=["x"])
    assert "Its groups are: dev" in refusal(local, {"pyproject.toml": "[dependency-groups]\ndev = ['a']"})


def test_a_lock_gives_pins_hashes_and_urls(local):
    mirrored = f"https://public.test/packages/ab/cd/{'e' * 60}"
    text = LOCK + 'requires-python = ">=3.9"\nenvironments = ["os_name == \'posix\'"]\n' + locked("a", url=mirrored)
    text += locked("b", more="marker = \"python_version < '3.11'\"") + locked("b", "2.0", sha256=B.upper())
    wanted = local({"pylock.prod.toml": text})
    assert [(each.text, each.hashes) for each in wanted.requirements.wanted] == [
        ("a==1.0", (A,)),
        ('b==1.0; python_version < "3.11"', (A,)),
        ("b==2.0", (B,)),
    ]
    assert wanted.locked_urls["b"][1] == f"https://files.test/b-2.0-py3-none-any.whl#sha256={B}"
    assert (wanted.requires_python, wanted.environments) == (">=3.9", ('os_name == "posix"',))
    assert not wanted.requirements.search.dependencies
    assert wanted.allowed.hosts == {"own.test", "files.test"}
    pasted = uploaded({"requirements.txt": text})
    assert (pasted.requirements, pasted.allowed) == (wanted.requirements, ALLOWED)


def test_a_lock_s_extras_and_groups_are_chosen():
    text = LOCK + 'extras = ["fast"]\ndependency-groups = ["dev"]\ndefault-groups = ["main"]\n'
    markers = {
        "always": "'main' in dependency_groups",
        "slow": "'fast' not in extras",
        "tester": "'dev' in dependency_groups and sys_platform != 'nowhere'",
    }
    text += "".join(locked(name, more=f'marker = "{marker}"') for name, marker in markers.items())

    def names(**options):
        listed = map(Requirement, texts(uploaded({"pylock.toml": text}, **options)))
        return [each.name for each in listed if not each.marker or each.marker.evaluate()]

    assert names() == ["always", "slow"]
    assert names(extras=["Fast"], groups=["dev"]) == ["always", "tester"]
    assert "Choose from main, dev" in refusal(names, groups=["docs"])


def test_a_lock_s_direct_entries_become_urls(local, tmp_path):
    entries = {
        "a": f'vcs = {{type = "git", url = "https://own.test/a", commit-id = "{COMMIT}", subdirectory = "py"}}',
        "b": f'archive = {{url = "https://own.test/b.zip", hashes = {{sha256 = "{B}"}}}}',
        "c": 'directory = {path = "../c", editable = true}',
    }
    text = LOCK + "".join(f'[[packages]]\nname = "{name}"\n{entry}\n' for name, entry in entries.items())
    assert [(w.text, w.hashes) for w in local({"x/pylock.toml": text, "c/setup.py": ""}).requirements.wanted] == [
        (f"a @ git+https://own.test/a@{COMMIT}#subdirectory=py", ()),
        ("b @ https://own.test/b.zip", (B,)),
        (f"c @ {tmp_path.as_uri()}/c", ()),
    ]
    assert "line 9 of pylock.toml, '../c' is a local path" in refusal(uploaded, {"pylock.toml": text})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LOCK + locked("a") + locked("b", "two"), "line 10 of pylock.toml"),
        (LOCK + locked("a").replace("sha256", "md5"), "a file of a has no SHA-256"),
        (LOCK.replace("1.0", "2.0") + locked("a"), "2.0 is not supported"),
        (LOCK + "packages = [\n", "line 3: not valid TOML"),
    ],
)
def test_a_bad_lock_is_refused(text, said):
    assert said in refusal(uploaded, {"pylock.toml": text})


def test_a_wheelhouse_s_own_lock_files_are_read_again(local, tmp_path):
    wheelhouse = wheelhouse_of(package := package_in(tmp_path, "lib", "1.0+cpu"))
    for name, render in (("pylock.toml", render_pylock), ("requirements.txt", render_requirements)):
        [read] = local({name: render(wheelhouse)}).requirements.wanted
        assert (read.text, read.hashes) == ("lib==1.0+cpu", (package.wheel.sha256,))


def test_a_project_s_extras_and_groups_are_followed():
    def more(**options):
        return texts(uploaded({"pyproject.toml": PROJECT}, **options))[2:]

    wanted = uploaded({"pyproject.toml": PROJECT})
    assert (texts(wanted), wanted.requires_python) == (["base>=1", 'win; os_name == "nt"'], ">=3.10")
    assert more(extras=["db"]) == ["driver[binary]", 'speedups; python_version < "3.13"']
    assert more(groups=["DEV"]) == ["tester", "linter", "speedups"]
    assert "Choose from fast-mode" in refusal(more, extras=["fastmode"])


def test_dynamic_dependencies_come_from_setuptools_files(local):
    project = """
        [project]
        dynamic = ["dependencies", "optional-dependencies"]
        [tool.setuptools.dynamic]
        dependencies = {file = "base.in"}
        optional-dependencies.x = {file = ["x.in"]}
    """
    assert texts(local({"p/pyproject.toml": project, "p/base.in": "a # why", "p/x.in": "b"}, extras=["x"])) == [
        "a",
        "b",
    ]
    assert set(files_to_upload(Path("p/pyproject.toml"))[0]) == {"pyproject.toml", "base.in"}


def test_uv_s_sources_and_indexes_are_followed():
    tables = """
        [tool.uv]
        constraint-dependencies = ["c<2"]
        index = [{url = "https://own.test/simple"}, {url = "https://other.test/simple", explicit = true}]
        sources.Base = {git = "https://own.test/base", tag = "v1"}
        sources.unused = {workspace = true}
    """
    listed = uploaded({"pyproject.toml": PROJECT + tables}).requirements
    assert (listed.wanted[0].text, listed.constraints[0].text) == ("base @ git+https://own.test/base@v1", "c<2")
    assert listed.search.first_indexes == ("https://own.test/simple",)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PROJECT.replace("win;", "win 2;"), 'line 6 of pyproject.toml, "win 2;'),
        (PROJECT.replace('["linter"]', '[{include-group = "dev"}]'), "includes itself"),
        (PROJECT.replace('"Lint"', '"absent"'), "has no group 'absent'"),
        (PROJECT.replace('["linter"]', '"linter"'), "line 13 of pyproject.toml, dependency-groups.lint must be a list"),
        (PROJECT.replace(">=3.10", "3.10"), "line 3 of pyproject.toml"),
        (PROJECT.replace("[project]", '[project]\ndynamic = ["dependencies"]'), "only the project's build can list it"),
        (PROJECT + '[tool.uv.sources]\nbase = {index = "ours"}', "uv export"),
        ('[tool.poetry.dependencies]\npython = "^3.9"\na = "^1"', "poetry export"),
    ],
)
def test_a_project_that_cannot_be_followed_is_refused(text, said):
    assert said in refusal(uploaded, {"pyproject.toml": text}, groups=["dev"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("r.txt", "a \\\n ==1\nb\n"), ("pyproject.toml", PROJECT), ("pylock.toml", LOCK + locked("a"))]
)
def test_a_file_saved_on_windows_is_the_same(local, tmp_path, name, text, encoding):
    clean = local({name: text})
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert read_local(Path(name), ALLOWED) == clean


PIECES = """-r -c -e -i -f --no-index --hash=sha256: b.txt . ../ / a ==1 [b] ; os_name=='x' @ ${A} git+ file:/// file:
https://own.test/ https://other.test/ https://[ a-1.zip #egg= #subdirectory= /archive/ ssh://"""
LINES = st.lists(st.sampled_from([*PIECES.split(), " ", " ", "\n"]), max_size=7).map("".join)
VALUES = st.sampled_from(["1", "[]", "{}", "[1]", "[{}]", "[[]]", '""', "true"]) | LINES.map(lambda text: f'"{text}"')


@st.composite
def changed(draw, text):
    """The document with one key's value replaced."""
    lines = text.splitlines()
    number = draw(st.sampled_from([number for number, line in enumerate(lines) if " = " in line]))
    value = draw(VALUES | VALUES.map("[{}]".format))
    return "\n".join([*lines[:number], f"{lines[number].partition(' = ')[0]} = {value}", *lines[number + 1 :]])


FULL_LOCK = f"""{LOCK}dependency-groups = ["dev"]\nenvironments = []\n{locked("a", more='marker = "os_name > os_name"')}
[[packages]]\nname = "b"\nvcs.type = "git"\nvcs.url = "https://own.test/b"\nvcs.commit-id = "{COMMIT}"
[[packages]]\nname = "c"\narchive.url = "https://own.test/c.zip"\narchive.hashes.sha256 = "{A}"
[[packages]]\nname = "d"\nsdist.name = "d-1.zip"\nsdist.url = "https://own.test/d"\nsdist.hashes = {{sha256 = "{A}"}}"""
FULL_PROJECT = f"""{PROJECT}[tool.uv]\nindex = []\nfind-links = []\nconstraint-dependencies = []
sources.base.git = "https://own.test/b"\nsources.base.marker = "os_name == 'x'"\nsources.win = []"""


@given(
    st.tuples(st.just("a.txt"), LINES)
    | st.tuples(st.just("pylock.toml"), changed(FULL_LOCK))
    | st.tuples(st.just("pyproject.toml"), changed(FULL_PROJECT))
)
def test_an_upload_is_refused_or_names_only_allowed_addresses(file):
    name, text = file
    try:
        wanted = uploaded({name: text, "b.txt": "b"}, groups=["dev"] * name.endswith(".toml"))
    except InputError:
        return
    listed, search = wanted.requirements, wanted.requirements.search
    urls = [Requirement(each.text).url for each in (*listed.wanted, *listed.constraints)]
    urls += [search.index, *search.first_indexes, *search.extra_indexes, *search.link_pages]
    assert all(ALLOWED.allows(url.removeprefix("git+")) for url in urls if url)
    assert wanted.allowed == ALLOWED
