"""[tool.cibuildwheel] for Arm: its translation, and the platforms that `archs` chooses."""

import pytest
import tomlkit

from support.commands import run
from support.projects import write
from wheelyard.core.errors import InputError
from wheelyard.core.grids import DEFAULT_AXES, Axes, GridRequest
from wheelyard.core.targets import Target
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.sources.own_recipe import find_recipe, usual_grid

X86, ARM, WINDOWS = "linux_x86_64", "linux_aarch64", "win_amd64"
BOTH = {"archs": ["auto", "aarch64"]}


@pytest.fixture
def project(tmp_path):
    def with_options(options, files=None):
        return write(tmp_path, {"pyproject.toml": tomlkit.dumps({"tool": {"cibuildwheel": options}}), **(files or {})})

    return with_options


def read(tree, platform):
    findings = []
    return find_recipe(tree, Target("3.12", platform=platform), findings.append)[0], findings


def cells(tree, admins=None, defaults=DEFAULT_AXES, is_sdist=False, **asked):
    usual = usual_grid(admins and parse_recipe(admins), tree, is_sdist=is_sdist)
    return GridRequest(Axes.parse(**asked), defaults).targets(usual)


def platforms(*arguments, **options):
    return [target.platform for target in cells(*arguments, **options)]


def test_an_arm_build_is_translated_as_a_linux_one_with_its_own_image_and_overrides(project):
    options = {
        "manylinux-aarch64-image": "manylinux2014_aarch64",
        "repair-wheel-command": "auditwheel repair --strip -w {dest_dir} {wheel}",
        "linux": {"before-all": "yum install -y libyaml-devel && curl -O https://example.test/libsodium-1.0.20.tar.gz"},
        "overrides": [{"select": "*aarch64", "config-settings": {"simd": "neon"}}],
    }
    (arm, findings), (x86, _) = (read(project(options), platform) for platform in (ARM, X86))
    assert (arm.glibc, arm.config_settings, x86.glibc, x86.config_settings) == ("2.17", {"simd": "neon"}, "2.28", {})
    assert arm.packages == x86.packages == ("yaml", "libsodium")
    assert arm.repair.strip
    assert [finding.code for finding in findings] == ["step-skipped"]


@pytest.mark.parametrize(
    ("condition", "holds_on"),
    [
        ('[ "$(uname -m)" = aarch64 ]', [ARM]),
        ('[ "$(uname -m)" != aarch64 ]', [X86]),
        ("[[ $(arch) == x86_64 ]]", [X86]),
        ('[ "$(uname)" = Linux ] && [ "$AUDITWHEEL_ARCH" = aarch64 ]', [ARM]),
        ("[[ $AUDITWHEEL_PLAT == manylinux_2_28_x86_64 ]]", [X86]),
        ("[[ $CIBUILDWHEEL_BUILD_IDENTIFIER == *manylinux_aarch64 ]]", [ARM]),
        ('[ "$(uname -m)" = s390x ]', []),
        ('[ "$(uname)" = Linux ]', [X86, ARM]),
    ],
)
def test_a_condition_is_judged_for_the_processor_of_the_build(project, condition, holds_on):
    tree = project({"before-all": "sh deps.sh"}, {"deps.sh": f"if {condition}; then yum install -y libyaml-devel; fi"})
    assert [platform for platform in (X86, ARM) if read(tree, platform)[0].packages] == holds_on


@pytest.mark.parametrize(
    ("platform", "printed"), [(X86, "x86_64 manylinux_2_28_x86_64"), (ARM, "aarch64 manylinux2014_aarch64")]
)
def test_scripts_get_the_variables_of_pypas_images_that_they_name(project, platform, printed):
    options = {"before-all": "sh say.sh", "test-command": "sh say.sh", "manylinux-aarch64-image": "manylinux2014"}
    tree = project(options, {"say.sh": "echo $AUDITWHEEL_ARCH $AUDITWHEEL_PLAT"})
    recipe, _ = read(tree, platform)
    for script in (recipe.before_build, recipe.test.command):
        assert run("bash", "-c", script, cwd=tree) == printed
    assert "AUDITWHEEL" not in read(project(options, {"say.sh": "echo"}), platform)[0].model_dump_json()


@pytest.mark.parametrize(
    ("archs", "severities"),
    [("auto", []), ("x86_64 aarch64", []), ("aarch64,s390x", ["info"]), ("x86_64", ["warning"])],
)
def test_archs_gives_a_finding_only_for_what_is_not_built_or_not_wanted(project, archs, severities):
    assert [finding.severity for finding in read(project({"archs": archs}), ARM)[1]] == severities


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, [X86]),
        ({"archs": "native"}, [X86]),
        (BOTH, [X86, ARM]),
        ({"archs": "all"}, [X86, ARM]),
        ({"archs": "auto", "linux": {"archs": "aarch64,i686"}}, [ARM]),
        ({"macos": {"archs": "arm64"}, "windows": {"archs": "all"}}, [X86]),
        ({"archs": "s390x"}, [X86]),
        (BOTH | {"skip": "*aarch64"}, [X86]),
        (BOTH | {"skip": "cp39-*aarch64"}, [X86, ARM]),
        (BOTH | {"build": "cp3*_aarch64"}, [ARM]),
        (BOTH | {"build": "*musllinux*"}, [X86]),
    ],
)
def test_archs_chooses_the_usual_platforms(project, options, chosen):
    assert platforms(project(options)) == chosen


def test_archs_has_no_say_in_an_sdist_or_beside_another_choice(project):
    tree = project(BOTH)
    assert platforms(tree, "inherit = true") == [X86, ARM]
    assert platforms(tree, is_sdist=True) == platforms(tree, platform="linux") == [X86]
    for admins in ("auto-fix = false", 'inherit = true\nmatrix.platform = "linux"', 'inherit = true\nimage = "own"'):
        assert platforms(tree, admins) == [X86]
    assert platforms(tree, 'inherit = true\nmatrix.exclude = { platform = "arm64" }') == [X86]
    assert platforms(project(BOTH, {"wheelyard.toml": ""})) == [X86]


@pytest.mark.parametrize(("ticked", "chosen"), [([X86, WINDOWS], [X86, ARM, WINDOWS]), ([WINDOWS], [WINDOWS])])
def test_archs_leaves_a_projects_other_platforms_alone(project, ticked, chosen):
    assert platforms(project(BOTH), defaults=Axes.parse(platform=ticked).over(DEFAULT_AXES)) == chosen


def test_what_arm_lacks_is_built_for_x86_64(project):
    found = cells(project({"archs": "aarch64"}), python=["3.8", "3.12"], gpu=[False, True])
    assert [(each.python, each.gpu) for each in found if each.platform == ARM] == [("3.12", False)]
    assert len(found) == 4


def test_archs_of_the_wrong_type_is_named(project):
    with pytest.raises(InputError, match=r"archs in \[tool.cibuildwheel\] cannot be read"):
        cells(project({"archs": 64}))
