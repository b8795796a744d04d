import re
import subprocess
import sys

import pytest

from support.projects import write
from wheelyard.core.errors import BuildFailedError, InputError
from wheelyard.core.limits import DEEPEST_NESTING, MOST_OVERRIDES
from wheelyard.core.targets import Target
from wheelyard.recipes.changes import apply_change
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.reading import parse_recipe, parse_toml
from wheelyard.recipes.ready import ready_recipe, ready_recipes
from wheelyard.workers.preflight.recipe_checks import check_recipe
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.sources.own_recipe import find_recipe
from wheelyard.workers.sources.project_files import read_build_system

NESTED = {
    "key": lambda depth: ".".join(["a"] * depth) + " = 1",
    "quoted key": lambda depth: " . ".join(['"a=]"'] * depth) + " = 1",
    "header": lambda depth: f"[{'.'.join(['a'] * depth)}]",
    "inline key": lambda depth: f"b = {{ {'.'.join(['a'] * depth)} = 1 }}",
    "list": lambda depth: "a = " + "[']', " * depth + "]" * depth,
    "inline table": lambda depth: "a = " + "{ a = " * depth + "1" + "}" * depth,
}


def refusal(function, *arguments):
    with pytest.raises(InputError) as caught:
        function(*arguments)
    return f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("nested", NESTED.values(), ids=NESTED)
def test_toml_is_read_up_to_the_limit_of_nesting_and_refused_past_it(nested):
    before = f'x = """\n{"[." * 99}\\"""""  # {"{." * 99}\ny = [{"1.5, " * 99}]\n'
    assert len(parse_toml(before + nested(DEEPEST_NESTING), "it")) == 3
    for depth in (DEEPEST_NESTING + 1, 16_000):
        assert re.search("line 4: .* nested more than 32 levels", refusal(parse_toml, before + nested(depth), "it"))


def test_a_marker_is_read_up_to_the_limit_of_nesting_and_refused_past_it():
    def recipe(depth):
        return f"""requires = 'six; {"(" * depth}os_name == "(("{")" * depth}'"""

    assert parse_recipe(recipe(DEEPEST_NESTING)).requires
    for depth in (DEEPEST_NESTING + 1, 3000):
        said = refusal(parse_recipe, recipe(depth))
        assert "its brackets are nested more than 32 levels deep" in said
        assert len(said) < 300
        with pytest.raises(BuildFailedError, match="nested more than 32 levels deep"):
            parse_requirement(parse_toml(recipe(depth), "it")["requires"])


def test_flags_in_pyproject_toml_are_no_longer_than_a_recipe():
    text = f"[tool.wheelyard]\ncflags = '{'a' * 500_000}'"
    assert "cflags: the flags are longer than 64 KiB" in refusal(parse_recipe, text, "it", ("tool", "wheelyard"))


def test_the_number_of_overrides_is_limited():
    override = "[[overrides]]\npython = 3.12\n"
    assert len(parse_recipe(override * MOST_OVERRIDES).overrides) == MOST_OVERRIDES
    assert "at most 200" in refusal(parse_recipe, override * (MOST_OVERRIDES + 1))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("auto-fix = False", "in lower case"),
        ("Packages = 'swig'", "did you mean 'packages'?"),
        ("gcc = 9".encode("utf-16-le").decode(), "UTF-16"),
        ("gcc = 9\n\ufeffglibc = 2.17", "line 2: not valid TOML: Invalid statement; it has a stray byte order mark"),
        ("\x1b[32mgcc\x1b[0m = 9", "colour codes"),
        ("gcc = 9\r\rglibc = 1\r", "line 3: glibc"),
    ],
)
def test_a_recipe_that_was_saved_wrongly_is_refused_with_the_cause(text, said):
    assert said in refusal(parse_recipe, text)


@pytest.mark.parametrize(
    "files",
    [
        {"Wheelyard.TOML": "gcc = 9\raccept = 'Not_Hermetic'"},
        {"WHEELYARD.toml": "gcc = 10", "wheelyard.toml": "gcc = 9\naccept = 'not-hermetic'"},
        {"pyproject.toml": "\ufeff[tool.ruff]\r\n[Tool.Wheelyard]\r\ngcc = 9\r\naccept = 'NOT-HERMETIC'"},
    ],
)
def test_a_sources_recipe_is_found_in_any_letter_case(tmp_path, files):
    found, _ = find_recipe(write(tmp_path, files), Target("3.12"), print)
    assert found == parse_recipe("gcc = 9\naccept = ['not-hermetic']")


def test_a_build_file_in_another_letter_case_is_named(tmp_path):
    tree = write(tmp_path, {"PyProject.toml": ""})
    assert "Rename PyProject.toml to pyproject.toml" in refusal(read_build_system, tree, Plan())
    findings = []
    find_recipe(write(tree, {"setup.py": ""}), Target("3.12"), findings.append)
    assert [finding.message.partition(":")[0] for finding in findings] == ["PyProject.toml is not read"]


def test_a_fix_is_merged_into_a_recipe_however_it_was_saved():
    merged = apply_change("\ufeff[Tool.Wheelyard]\rpackages = 'swig'\r", "packages = ['zlib']")
    assert parse_recipe(merged).packages == ("swig", "zlib")


def test_a_fix_is_merged_into_a_recipe_with_numbers_for_text():
    merged = parse_recipe(apply_change("packages = [1.5]\ncflags = 2.5", "packages = ['zlib']\ncflags = ['-g']"))
    assert (merged.packages, merged.cflags) == (("1.5", "zlib"), ("2.5", "-g"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[gpu]\n\ncuda = '11.6'", "line 3: There is no builder with CUDA 11.6"),
        ("gcc = 15\n[gpu]\ncuda = 12.9", "CUDA 12.9 rejects GCC 15"),
        ("[gpu]\ncuda = 13\narchitectures = 70", "CUDA 13.0 cannot compile for 70"),
        ("glibc = 2.17\ngpu.cuda = 13", "does not run on glibc 2.17"),
        ("gpu.image = 'own'", "gpu.architectures"),
        ("requires-python = '>=4'", "line 1: The recipe is for Python >=4"),
        ("[[overrides]]\nbranch = 'v[0-9]*'\ngpu.cuda = 10.2", "line 3: There is no builder with CUDA 10.2"),
        ("[[overrides]]\nplatform = 'windows'\nimage = 'own'", "line 3: A Windows wheel cannot be built in an image"),
        ("\npackages = ['zlib', 'cmake=>3']", "line 2: 'cmake=>3' is not a conda spec"),
    ],
)
def test_the_check_refuses_a_table_that_no_build_accepts(text, said):
    assert said in refusal(check_recipe, text, "it")


def test_the_check_names_the_builds_that_a_valid_recipe_cannot_serve():
    assert check_recipe("requires-python = '<3.8'\ngpu.cuda = 13", "it") == []
    [note] = check_recipe("gcc = 15", "it")
    assert note.startswith("GPU builds can be refused. CUDA 12.9 rejects GCC 15.")
    [note] = check_recipe("[gpu]\nimage = 'own'\ncuda = 11.6\narchitectures = 70", "it")
    assert "only in an admin's recipe" in note


@pytest.mark.slow
@pytest.mark.parametrize("name", ready_recipes())
def test_a_ready_recipe_passes_unless_its_gpu_build_needs_the_users_own_image(name):
    if '# image = "' in (text := ready_recipe(name)):
        assert refusal(check_recipe, text, name).endswith("gpu.image. Only GPU builds are affected.")
    else:
        assert [note for note in check_recipe(text, name) if "refused" in note] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "content", "said"),
    [
        (["recipe", "check"], "[project]\nname = 'x'\n[tool.wheelyard]\ngpu.cuda = 11.6", "line 4: There is no"),
        (["explain"], "a.c:1:1: fatal error: zlib.h: No such file or directory", 'packages = ["zlib"]'),
    ],
)
def test_the_command_needs_no_module_that_windows_lacks(tmp_path, command, content, said):
    hide = "import sys; sys.modules.update(dict.fromkeys(['fcntl', 'grp', 'pwd', 'resource', 'termios']))"
    program = [sys.executable, "-c", f"{hide}; from wheelyard.__main__ import main; main()"]
    file = write(tmp_path, {"pyproject.toml": content}) / "pyproject.toml"
    result = subprocess.run([*program, *command, file], capture_output=True, text=True)
    assert said in result.stdout + result.stderr
