import random
import re

import pytest

from wheelyard.core.toolchains import CUDAS
from wheelyard.workers.inside.nvcc_architectures import retargeted

COMPILE = ["-c", "a b.cu", "-o", "a.o", "-Xptxas", "-arch=sm_1", "-Xcompiler", "-E", "-DTEXT=sm_70", ""]
SPELLINGS = (
    "-gencode arch=compute_N,code=sm_N",
    "-gencode=arch=compute_N,code=compute_N",
    "--generate-code=arch=compute_N,code=[compute_N,sm_N]",
    "--generate-code arch=compute_N,code=sm_N",
    "-arch sm_N",
    "--gpu-architecture=compute_N --gpu-code=sm_N",
    "-arch=compute_N -code sm_N",
)


def codes_for(own, asked):
    flags = [f"-gencode=arch=compute_{name},code=sm_{name}" for name in own.split()]
    return " ".join(re.findall(r",code=(\w+)", " ".join(retargeted([*flags, *COMPILE], asked.split()))))


@pytest.mark.parametrize(
    ("own", "asked", "compiled"),
    [
        ("53 62 70 80 90", "86 120+PTX", "sm_86 sm_120 compute_120"),
        ("", "80", "sm_80"),
        ("80 100", "90a 100f", "sm_90a sm_100f"),
        ("80 90a", "86 90+PTX", "sm_86 sm_90a compute_90"),
        ("90 90a", "90 90a", "sm_90 sm_90a"),
        ("90a 100a", "80 90", "sm_90a"),
        ("90a 100f", "80 103 120", "sm_103f"),
        ("103f", "100", "sm_103f"),
        ("90a", "80", "sm_90a"),
    ],
)
def test_the_architectures_asked_replace_all_but_those_that_the_code_needs(own, asked, compiled):
    assert codes_for(own, asked) == compiled


@pytest.mark.parametrize("flag", ["-ptx", "--cubin", "-E", "-M", "-dlto", "-gencode=arch=compute_75,code=lto_75"])
def test_a_command_that_cannot_take_a_list_is_left_alone(flag):
    command = ["a.cu", "-arch=sm_75", flag]
    assert retargeted(command, ["80", "90"]) == command


def test_every_spelling_goes_and_the_other_arguments_stay():
    chance = random.Random(0)
    plain = [name for name in CUDAS["12.9"].architectures if name.isdigit()]
    for _ in range(300):
        own = [chance.choice(SPELLINGS).replace("N", name) for name in chance.sample(plain, chance.randrange(4))]
        own.append(chance.choice(["--threads 4", "--threads=0", "-t 2", "-t4", "-arch=all-major"]))
        chance.shuffle(own)
        asked = chance.sample(CUDAS["12.9"].architectures, 3)
        command = retargeted([*own[0].split(), *COMPILE, *" ".join(own[1:]).split()], asked)
        assert command == COMPILE + [f"-gencode=arch=compute_{name},code=sm_{name}" for name in asked]
        assert retargeted(command, asked) == command
