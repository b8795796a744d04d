import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.grids import report
from wheelyard.core.errors import InputError
from wheelyard.wheels.collect_env import read_report
from wheelyard.wheels.installed import read_installed
from wheelyard.wheels.machines import MachineDescription, read_machine

FACTS = st.fixed_dictionaries(
    {
        "torch": st.sampled_from(["2.1.2", "2.11.0", "2.12.0a0+git1f2e3d4", "2.12.0.dev20260301"]),
        "cuda": st.sampled_from(["11.8", "12.1", "12.8", "13.0"]),
        "python": st.sampled_from(["3.9.21", "3.10.4", "3.13.0"]),
        "glibc": st.sampled_from(["2.17", "2.28", "2.39"]),
        "driver": st.sampled_from(["470.57.02", "572.42"]),
        "numpy": st.sampled_from(["1.24.10", "2.3.1"]),
    }
)
# In an order in which they can pile up.
MANGLINGS = [
    lambda text: re.sub(r"^([\w ]+): ", lambda label: f"{label[1]:29}: ", text, flags=re.MULTILINE),
    lambda text: text.replace("Python version", "**Python version**").replace("[pip3]", r"\[pip3\]"),
    str.lower,
    lambda text: re.sub(r"^", "\t  ", text, flags=re.MULTILINE),
    lambda text: re.sub(r"^", "> ", text, flags=re.MULTILINE),
    lambda text: f"(ml) $ python -m torch.utils.collect_env\n{text}(ml) $ ",
    lambda text: f"<details>\n\n```text\n{text}\n```\n</details>",
    lambda text: text * 2,
    lambda text: text.replace(" ", "\xa0"),
    lambda text: text.replace("\n", "\r\n"),
    lambda text: " ".join(text.split()),
    lambda text: f"\ufeff{text}",
]


def machine(pasted="", **typed):
    return read_machine(MachineDescription(collect_env=pasted, **typed))


def facts_in(text):
    found = read_report(text)
    installed = {each.name: each for each in found.installed}
    facts = {name: str(each.version) for name, each in installed.items()}
    facts |= {"cuda": "torch" in installed and installed["torch"].cuda, "python": found.python, "driver": found.driver}
    facts["glibc"] = found.system.removeprefix("glibc ").removesuffix(" x86_64")
    return {name: value for name, value in facts.items() if value}


@given(FACTS, st.sets(st.integers(0, len(MANGLINGS) - 1)))
def test_a_report_is_read_however_it_was_pasted(facts, chosen):
    text = report(**facts)
    for index in sorted(chosen):
        text = MANGLINGS[index](text)
    assert facts_in(text) == facts


@pytest.mark.parametrize("ending", ["", "…", "...\n```\n"])
def test_a_report_that_is_cut_anywhere_gives_no_wrong_series(ending):
    facts = {"torch": "2.11.0+cu128", "cuda": "12.8", "python": "3.12.7", "glibc": "2.35", "numpy": "1.24.10"}
    text = report(**facts)
    for length in range(text.index("2.11"), len(text)):
        for name, value in facts_in(text[:length] + ending).items():
            assert name == "driver" or value.split(".")[:2] == facts[name].split(".")[:2], text[:length]


def test_a_report_without_its_start_or_end_is_completed_by_the_fields():
    text = report()
    assert machine(text[text.index("Is debug") :]).installed["torch"].cuda == "12.9"
    assert machine(text[: text.index("Libc")], python="3.11").platforms[0] == "manylinux_2_35_x86_64"
    assert (
        machine(text[: text.index("Libc")], python="3.11", system="Debian 12").platforms[0].startswith("manylinux_2_36")
    )
    with pytest.raises(InputError, match="No Python version is named"):
        machine(text[: text.index("Libc")])


@given(st.lists(st.sampled_from([*report().split(), "\n", "\x00", "²", "9" * 5000]) | st.text(max_size=5)))
def test_any_text_gives_a_machine_or_a_clear_error(pieces):
    for fields in ({"pasted": " ".join(pieces)}, {"frameworks": " ".join(pieces)[:200]}):
        try:
            assert machine(python="3.12", **fields).tags
        except InputError as error:
            assert (error.code, bool(error.hint)) == ("bad-machine", True)  # noqa: PT017


@pytest.mark.parametrize(("torch", "cuda"), [("2.11.0+cpu", "None"), ("2.11.0+rocm7.0", "N/A"), ("2.11.0", "None")])
def test_a_torch_without_cuda_is_known_as_such(torch, cuda):
    found = machine(report(torch, cuda))
    assert (found.cuda, found.installed["torch"].without_cuda) == (None, True)


@pytest.mark.parametrize(
    ("lines", "platform"),
    [
        ("Python version: 3.12.4 [MSC v.1940 64 bit (AMD64)]\nPython platform: Windows-11-10.0.22631", "win_amd64"),
        ("Python version: 3.12.4\nPython platform: Linux-6.8.0-aarch64-with-glibc2.39", "manylinux_2_39_aarch64"),
        ("OS: Ubuntu 20.04.6 LTS\nLibc version: glibc-2.10\nPython version: 3.8.5", "manylinux_2_31_x86_64"),
    ],
)
def test_the_system_is_read(lines, platform):
    assert platform in machine(lines).platforms[:2]


@pytest.mark.parametrize(
    "listing",
    [
        "Package   Version\n--------- ------------\nnumpy     2.3.1\ntorch     2.5.1+cu124\n",
        "-e /home/me/lib\r\ntorch==2.5.1+cu124\r\nnumpy==2.3.1\r\n",
        "# Name Version Build Channel\nnumpy  2.3.1  pypi_0  pypi\npytorch  2.5.1  py3.12_cuda12.4_cudnn9_0  pytorch",
    ],
)
def test_a_list_of_packages_is_read_too(listing):
    found = machine(listing, python="3.12")
    assert {name: each.version.public for name, each in found.installed.items()} == {"numpy": "2.3.1", "torch": "2.5.1"}
    assert found.cuda == "12.4"


def test_condas_list_tells_the_python_too():
    assert machine("python   3.11.9   h955ad1f_0\n").python == "3.11.9"


@pytest.mark.parametrize("other", [{"torch": "2.9.1+cu129"}, {"python": "3.11.2"}, {"cuda": "13.0"}])
def test_reports_of_two_environments_are_refused(other):
    with pytest.raises(InputError, match="twice"):
        machine(report() + report(**other))


@given(st.sampled_from(["==", "=", " == ", " ", "-", ": ", " v", ""]), st.sampled_from([",", ", ", " ", ";"]))
def test_frameworks_are_read_however_they_are_typed(between, separator):
    found = read_installed(f" PyTorch{between}2.11.0+cu128{separator}numpy{between}2.3 ")
    assert [(str(each), each.cuda) for each in found] == [("torch 2.11.0+cu128", "12.8"), ("numpy 2.3", None)]
