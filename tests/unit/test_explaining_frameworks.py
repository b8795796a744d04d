"""The messages are those of real tools: the loader, ld, nvcc and torch."""

import pytest

from wheelyard.core.targets import Target
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.plans import make_plan
from wheelyard.workers.diagnosis.fixes import diagnosis_of
from wheelyard.workers.diagnosis.scanning import first_error

LOADER = "ImportError: /env/demo/_C.cpython-312-x86_64-linux-gnu.so: undefined symbol: "
LINKER = "o.cpp:(.text+0x5e): undefined reference to `{}'"
CHECK_FAIL = "_ZN3c106detail14torchCheckFailEPKcS2_j"
NEW_STRING = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OTHER_TORCH = "another version of torch than the one installed"


def explained(message, plan=None, *, in_test=False):
    traceback = ["Traceback (most recent call last):", '  File "<string>", line 1, in <module>']
    lines = [*(traceback if "Error: " in message else ()), message, "make: *** [all] Error 2"]
    return diagnosis_of(first_error(lines), plan, in_test=in_test)


@pytest.mark.parametrize("in_test", [False, True])
@pytest.mark.parametrize(
    ("message", "cause", "advice"),
    [
        (LOADER + "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib", "undefined-symbol", OTHER_TORCH),
        (LOADER + "_ZNK2at10TensorBase8data_ptrIfEEPT_v", "undefined-symbol", "--against torch==VERSION"),
        (LOADER + "_ZTVN5torch8autograd4NodeE", "undefined-symbol", OTHER_TORCH),
        (LOADER + "_ZN3phi11DenseTensorC1Ev", "undefined-symbol", "--against paddlepaddle==VERSION"),
        (LOADER + CHECK_FAIL + "RKSs", "undefined-symbol", "old C++ ABI, and torch probably has the C++11 ABI"),
        (LOADER + "_ZN6paddle17OpMetaInfoBuilderC1EOSsm", "undefined-symbol", "old C++ ABI, and paddlepaddle"),
        (LOADER + "_ZN4fern4openERKSs", "undefined-symbol", "-D_GLIBCXX_USE_CXX11_ABI=1"),
        (LOADER + CHECK_FAIL + NEW_STRING, "undefined-symbol", "this torch has the old C++ ABI"),
        (LOADER + "_ZN5atlas6getSslE" + NEW_STRING, "undefined-symbol", "No loaded library has this symbol"),
        (LOADER + "_Z7forwardN2at6TensorE", "undefined-symbol", "No loaded library has this symbol"),
        (LINKER.format("c10::detail::torchCheckFail(char const*, std::string const&)"), "link-error", "old C++ ABI"),
        (LINKER.format("at::cuda::getCurrentCUDABlasHandle()"), "link-error", "No linked library of torch"),
        (LINKER.format("vtable for torch::autograd::Node"), "link-error", "No linked library of torch"),
        (
            "RuntimeError: The detected CUDA version (12.9) mismatches the version that was used to compile",
            "dependency-abi-mismatch",
            "torch.version.cuda",
        ),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "out-of-memory", "nvcc ran out"),
        ("nvcc error   : '\"$CICC_PATH/cicc\"' died due to signal 9 (Kill signal)", "out-of-memory", "nvcc ran out"),
        ("ptxas fatal   : Memory allocation failure", "out-of-memory", "nvcc ran out"),
        ("Catastrophic error: out of memory", "out-of-memory", "nvcc ran out"),
        ("ModuleNotFoundError: No module named 'torch'", "missing-python-module", "--against torch==VERSION"),
        ("ModuleNotFoundError: No module named 'paddle'", "missing-python-module", "--against paddlepaddle=="),
        ("a.cpp:1:10: fatal error: torch/extension.h: No such file or directory", "missing-header", "--against torch"),
    ],
)
def test_a_frameworks_failure_gets_its_own_advice(message, cause, advice, in_test):
    found = explained(message, in_test=in_test)
    assert found.cause == cause
    assert advice in found.fix


@pytest.mark.parametrize("parameter", ["S2_", "RKSs"])
def test_a_build_against_the_framework_is_not_told_to_be_one(parameter):
    plan = make_plan(Recipe(), Target.of("3.12", "12.8", against=("torch==2.10",)), None)
    fix = explained(LOADER + CHECK_FAIL + parameter, plan, in_test=True).fix
    assert "torch" in fix
    assert "--against" not in fix
