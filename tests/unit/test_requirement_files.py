"""Requirements files as people save them, and the options in them."""

import codecs

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from support.projects import write
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_REQUIREMENT_FILES, MOST_REQUIREMENT_FILES
from wheelyard.recipes.reading import parse_recipe
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.recipes.requirements import Search, Wanted

HASH = "ab" * 32
CLEAN = f"""\
# Für den Bau
--extra-index-url https://own.test/simple
numpy>=2 ; python_version >= "3.10"  # a comment
six==1.17.0 \\
    --hash=sha256:{HASH}
-r sub/more.txt
"""


@pytest.fixture
def read(tmp_path):
    def run(content, entries=("-r top.txt",), **others):
        write(tmp_path, {"sub/more.txt": "-c ../limits.txt\nattrs", "limits.txt": "attrs<25", **others})
        (tmp_path / "top.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        findings = []
        allowed = AllowedAddresses(frozenset({"own.test"}), local_paths=False)
        return read_requirements(tmp_path, entries, allowed, findings.append), findings

    return run


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("\nsix", "\n\n\ufeff\u00a0six"),
        CLEAN.replace("-r sub/more.txt\n", '--requirement="sub\\more.txt" \\'),
        CLEAN.replace("-r ", "-r").replace("-url ", "-url=").replace("--hash=", "--hash "),
        CLEAN.replace(f"sha256:{HASH}", f"sha256:{HASH}".upper()),
        CLEAN.replace("a comment", "a comment \\"),
    ],
)
def test_a_file_gives_the_same_requirements_however_it_was_saved(read, saved):
    found, findings = read(saved)
    search = Search(extra_indexes=("https://own.test/simple",))
    assert found.wanted == (
        Wanted('numpy>=2 ; python_version >= "3.10"', search),
        Wanted("six==1.17.0", search, (HASH,)),
        Wanted("attrs", search),
    )
    assert found.constraints == (Wanted("attrs<25"),)
    assert findings == []


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("-r top.txt", "top.txt includes itself"),
        ("-c loop.txt", "top.txt includes loop.txt includes top.txt"),
        ("-r ../secret", "../secret is not in the source"),
        ("\n-r Sub/More.txt", "line 2 of top.txt. Letter case matters"),
        ("-r https://user:secret@own.test/r.txt", "Commit that file"),
        ("a\nb ==\n", "line 2 of top.txt, 'b ==' is not one requirement"),
        ("--Index-URL https://own.test", "--Index-URL not recognized"),
        ("a==1 --hash=sha256:0", "is not a hash"),
        ("git+https://user:secret@own.test/a.git", "write NAME @ URL"),
        ("a @ https://${TOKEN}@own.test/a.zip", "${TOKEN} has no value"),
        ("-i https://user:secret@other.test/simple", "add it to WHEELYARD_ALLOWED_HOSTS"),
        pytest.param("#" * LARGEST_REQUIREMENT_FILES + "\n", "4 MiB", id="large"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, said):
    with pytest.raises(InputError) as refusal:
        read(content, **{"loop.txt": "-r top.txt"})
    assert said in (shown := f"{refusal.value.message} {refusal.value.hint}")
    assert "user:secret" not in shown


def test_a_file_that_many_include_is_read_once_and_a_long_chain_is_refused(read):
    chain = {f"{n}.txt": f"-r {n + 1}.txt\n-r ./{n + 1}.txt" for n in range(MOST_REQUIREMENT_FILES)}
    chain[f"{MOST_REQUIREMENT_FILES}.txt"] = "six"
    assert read("-r 60.txt", **chain)[0].public_texts == ("six",)
    with pytest.raises(InputError, match="limit of 100 files"):
        read("-r 0.txt")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--extra-index-url https://user:secret@other.test/simple", "WHEELYARD_ALLOWED_HOSTS"),
        ("--extra-index-url https://${TOKEN}@own.test/simple", "none of the worker's variables"),
        ("-f ./wheels", "not an http or https URL"),
        ("--no-index", "no --find-links"),
        ("-e plugins/a", "NAME @ URL"),
        ("a-1.0-py3-none-any.whl", "NAME @ URL"),
        ("--uploaded-prior-to 2025-01-01", "Pin the versions"),
    ],
)
def test_a_line_that_is_not_followed_gives_a_warning(read, line, said):
    found, [finding] = read(f"six\n{line}")
    assert found.wanted == (Wanted("six"),)
    assert finding.code == "not-honoured"
    assert said in finding.message
    assert "user:secret" not in finding.message


def test_a_url_names_its_package_and_the_project_itself_gives_extras(read):
    urls = ["https://own.test/My_Lib-1.0%2Bcpu-py3-none-any.whl", "https://own.test/b-2.tar.gz", "git+ssh://h/c#egg=c"]
    found, findings = read(f"{urls[0]}\n{urls[1]} ; os_name == 'posix'\n-e {urls[2]}\n-e .[test, docs]")
    assert found.public_texts == (f"my-lib @ {urls[0]}", f"b @ {urls[1]} ; os_name == 'posix'", f"c @ {urls[2]}")
    assert (found.extras, findings) == (("test", "docs"), [])


def test_options_apply_to_their_entry_or_else_to_everything(read):
    found, _ = read(f"-i {PYPI_SIMPLE_ENDPOINT}\nb", ["--index-url https://own.test a", "--pre", "-r top.txt"])
    assert found.search == Search(prereleases=True)
    assert found.wanted == (Wanted("a", Search("https://own.test", prereleases=True)), Wanted("b", found.search))


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("./vendor/a", "is a path"),
        ("-c ../c.txt", "inside the project"),
        ("--pre --proxy x", "--proxy"),
        ("a b", "'a b'"),
    ],
)
def test_a_recipe_refuses_an_entry_that_cannot_be_followed(entry, said):
    with pytest.raises(InputError, match=said):
        parse_recipe(f"requires = {entry!r}")
