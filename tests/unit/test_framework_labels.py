"""How a wheel is marked as built against a framework, and how a framework's packages are shared."""

import zipfile
from email import message_from_bytes

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from support.projects import make_wheel
from wheelyard.core.errors import InputError
from wheelyard.core.frameworks import Framework
from wheelyard.core.settings import load_settings
from wheelyard.core.targets import variant_of
from wheelyard.workers.inside.relabelling import labelled_metadata, labelled_version, relabelled
from wheelyard.workers.requirements.shared_packages import copy_without, shared_groups

TORCH = {"torch": "torch==2.11.*"}
NAMES = st.from_regex(r"[a-zA-Z][a-zA-Z0-9]{0,6}([-_.][a-zA-Z0-9]{1,4})?", fullmatch=True)
SERIES = st.lists(st.integers(0, 2030), min_size=1, max_size=3).map(lambda numbers: ".".join(map(str, numbers)))
LARGE = "x" * (2 << 20)


@given(NAMES, SERIES, st.sampled_from(["==", " == ", "=", "==v"]), st.sampled_from(["", ".*", " \n"]))
def test_every_spelling_of_a_framework_gives_a_valid_requirement_and_version(name, series, between, after):
    framework = Framework.parse(f"{name}{between}{series}{after}")
    assert Framework.parse(str(framework)) == framework == Framework.parse(f"{name}=={series}")
    assert f"{series}.7" in Requirement(framework.requirement).specifier
    assert Version(labelled_version("1.0rc1", variant_of("12.8", [str(framework)]))).public == "1.0rc1"


@pytest.mark.parametrize("text", ["torch", "torch>=2", "==2", "torch==2.11rc1", "torch==2.11+cu128", "a/b==1", 2.1])
def test_anything_but_a_name_and_a_series_is_refused(text):
    with pytest.raises(InputError) as caught:
        Framework.parse(text)
    assert caught.value.code == "bad-against"


@given(st.sampled_from(["\n", "\r\n"]), st.text())
def test_labelling_changes_only_the_version_and_the_framework_s_requirement(newline, description):
    headers = ["Name: demo", "Version: 1.0", "License: one", "  Version: 2", "Requires-Dist: Torch"]
    kept = ["Requires-Dist: torch>=2", "Requires-Dist: torchvision"]
    metadata = newline.join([*headers, *kept, "", f"Version: 3{description}"]).encode()
    labelled = labelled_metadata(metadata, "1.0+cpu.torch2.11", TORCH)
    message = message_from_bytes(labelled)
    assert message.get_all("Version") == ["1.0+cpu.torch2.11"]
    assert message.get_all("Requires-Dist") == ["torch>=2", "torchvision", "torch==2.11.*"]
    assert message["License"].split() == ["one", "Version:", "2"]
    assert labelled.endswith(f"\n\nVersion: 3{description}".encode())


def test_a_wheel_s_folders_and_record_follow_its_new_version(tmp_path):
    wheel = make_wheel(tmp_path, "demo", "1.0+own", more={"demo-1.0+own.data/scripts/run": "#!python"})
    copy = relabelled(wheel, "cu128-torch2.11", TORCH, 1_700_000_000)
    stem = "demo-1.0+own.cu128.torch2.11"
    assert copy.name == f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(copy) as archive:
        recorded = {line.partition(",")[0] for line in archive.read(f"{stem}.dist-info/RECORD").decode().splitlines()}
        assert f"{stem}.data/scripts/run" in recorded == {name for name in archive.namelist() if name[-1] != "/"}


def test_wheels_that_fill_one_package_are_shared_together_and_small_ones_are_not(tmp_path):
    native = "py3-none-manylinux_2_28_x86_64"
    wheels = [
        make_wheel(tmp_path, "blas", "1", tag=native, more={"vendor/blas/lib.so": LARGE}),
        make_wheel(tmp_path, "fft", "1", tag=native, more={"vendor/fft/lib.so": ""}),
        make_wheel(tmp_path, "frame", "1", more={"frame/big": LARGE, "frame-1.data/purelib/tools/a.py": ""}),
        make_wheel(tmp_path, "small", "1", more={"small/__init__.py": ""}),
    ]
    groups = shared_groups({wheel.name: wheel for wheel in wheels})
    found = {(*sorted(group.packages),): (len(group.filenames), group.is_for_every_python) for group in groups}
    assert found == {("vendor",): (2, True), ("frame", "tools"): (1, False)}
    with zipfile.ZipFile(copy_without({"frame", "tools"}, wheels[2], tmp_path / "rest.whl")) as rest:
        assert {name.partition("/")[0] for name in rest.namelist()} == {"frame.py", "frame-1.dist-info"}


def test_a_framework_index_for_no_known_device_is_refused(monkeypatch):
    monkeypatch.setenv("WHEELYARD_FRAMEWORK_INDEXES", "gpu=https://example.test/simple")
    with pytest.raises(InputError) as caught:
        load_settings()
    assert "12.8=URL" in f"{caught.value.message} {caught.value.hint}"
