"""Small projects that ask of a recipe what PaddlePaddle and MindSpore do, and leave wheels of the same odd shapes.

They download as the real ones do, from the same hosts.
"""

from support.projects import C_MODULE, commit, write
from support.stand_in_downloads import USER_OF_A_LIBRARY, addresses

# Written by hand, as no packaging tool would give a wheel a name that its contents contradict. Runs on Python 2 too.
_PACK = r"""
import os, sys, zipfile

folder, output, name, version, outer_tag, inner_tag = sys.argv[1:]
name = name.replace("-", "_")
info = "%s-%s.dist-info/" % (name, version)
files = {
    info + "METADATA": "Metadata-Version: 2.1\nName: %s\nVersion: %s\n" % (sys.argv[3], version),
    info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: %s\nTag: %s\n" % (str("any" in inner_tag).lower(), inner_tag),
}
for parent, _, names in os.walk(folder):
    for path in (os.path.join(parent, each) for each in names):
        with open(path, "rb") as file:
            files[os.path.relpath(path, folder)] = file.read()
files[info + "RECORD"] = "".join(path + ",,\n" for path in list(files) + [info + "RECORD"])
os.makedirs(output)
with zipfile.ZipFile(os.path.join(output, "%s-%s-%s.whl" % (name, version, outer_tag)), "w") as archive:
    for path, content in files.items():
        archive.writestr(path, content)
"""

_CHECKS = """
include(ExternalProject)
include(FetchContent)
include(addresses.cmake)

function(need_value name value)
  if(NOT "${${name}}" STREQUAL "${value}")
    message(FATAL_ERROR "${name} is '${${name}}', and must be '${value}'")
  endif()
endfunction()

function(need_version what version oldest too_new)
  if(version VERSION_LESS oldest OR version VERSION_GREATER_EQUAL too_new)
    message(FATAL_ERROR "${what} ${version} does not fit")
  endif()
endfunction()

function(need_success)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGN}: ${status}")
  endif()
  set(OUTPUT "${output}" PARENT_SCOPE)
endfunction()
"""

_TAG = """
import sys

python = "cp%d%d" % sys.version_info[:2]
print("%s-%s%s" % (python, python, getattr(sys, "abiflags", "mu")))
"""

_PADDLE = """
cmake_minimum_required(VERSION 3.0)
project(paddle C CXX)
include(checks.cmake)
include(release.cmake)

foreach(name WITH_GPU WITH_AVX WITH_MKL ${DNN_OPTION} AVX2_FOUND AVX512F_FOUND)
  if(NOT DEFINED ${name})
    message(FATAL_ERROR "${name} would follow the build host")
  endif()
endforeach()
need_value(WITH_TESTING OFF)
need_version(CMake ${CMAKE_VERSION} 3.18 4)
need_version(gcc ${CMAKE_CXX_COMPILER_VERSION} 8.2 15)
need_success(git rev-parse HEAD)
need_success(patchelf --version)
need_success(swig -version)
need_success(wget --version)
need_success(bzip2 --help ERROR_QUIET)
need_success(bash -c "test $(ulimit -n) -ge 8192")

find_package(PythonInterp ${PY_VERSION} REQUIRED)
find_package(PythonLibs ${PY_VERSION} REQUIRED)
need_value(PY_VERSION ${PYTHON_VERSION_MAJOR}.${PYTHON_VERSION_MINOR})
need_value(PYTHONLIBS_VERSION_STRING ${PYTHON_VERSION_STRING})
need_success(test -f ${PYTHON_LIBRARY})
need_success(${PYTHON_EXECUTABLE} -m pip install --disable-pip-version-check
             -r ${CMAKE_SOURCE_DIR}/python/requirements.txt ${INSTALLED_BY_CONFIGURE})
need_success(${PYTHON_EXECUTABLE} -c "import wheel, numpy, google.protobuf, ${MORE_MODULES}")
need_success(${PYTHON_EXECUTABLE} ${CMAKE_SOURCE_DIR}/tag.py)
set(TAG ${OUTPUT})

set(VERSION $ENV{PADDLE_VERSION})
if(NOT VERSION)
  set(VERSION ${OWN_VERSION})
endif()

set(STAGE ${CMAKE_BINARY_DIR}/stage)
file(COPY python/paddle DESTINATION ${STAGE})
add_library(core MODULE core.cpp)
set_target_properties(core PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${STAGE}/paddle)
ExternalProject_Add(extern_snappy GIT_REPOSITORY ${SNAPPY_URL} GIT_TAG 1.1.7 SOURCE_DIR snappy
                    CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "" UPDATE_COMMAND "")
add_dependencies(core extern_snappy extern_factor)
target_include_directories(core PRIVATE ${PYTHON_INCLUDE_DIR} ${CMAKE_BINARY_DIR}/snappy ${CMAKE_BINARY_DIR}/factor)
set(NAME paddlepaddle)

# MKLML has no run path to the OpenMP library beside it, and counts on that being loaded first.
FetchContent_Declare(mklml URL ${MKLML_URL})
FetchContent_MakeAvailable(mklml)
add_library(iomp5 SHARED ${mklml_SOURCE_DIR}/provider.c)
add_library(mklml_intel SHARED ${mklml_SOURCE_DIR}/user.c)
target_link_libraries(mklml_intel iomp5)
set_target_properties(iomp5 mklml_intel PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${STAGE}/paddle/libs SKIP_BUILD_RPATH ON)

if(WITH_GPU)
  set(NAME paddlepaddle-gpu)
  need_value(WITH_DISTRIBUTE ON)
  need_value(CUDA_ARCH_NAME Manual)
  find_package(CUDA 11.8 REQUIRED)
  enable_language(CUDA)
  need_version(CUDA ${CMAKE_CUDA_COMPILER_VERSION} 11.8 13)
  foreach(library CUDNN NCCL CUPTI)
    string(TOLOWER ${library}.h header)
    find_path(${library}_INCLUDE_DIR ${header} PATHS ${${library}_ROOT}/include NO_DEFAULT_PATH REQUIRED)
  endforeach()
  find_library(CUDNN_LIBRARY cudnn PATHS ${CUDNN_ROOT}/lib64 NO_DEFAULT_PATH REQUIRED)
  find_library(NCCL_LIBRARY nccl PATHS ${NCCL_ROOT}/lib64 NO_DEFAULT_PATH REQUIRED)
  if(NOT CUDA_ARCH_BIN MATCHES "^[0-9 ]+$")
    message(FATAL_ERROR "CUDA_ARCH_BIN is '${CUDA_ARCH_BIN}'")
  endif()
  string(REGEX REPLACE "([0-9]+)" "-gencode arch=compute_\\\\1,code=sm_\\\\1" CMAKE_CUDA_FLAGS ${CUDA_ARCH_BIN})
  set_target_properties(core PROPERTIES CUDA_ARCHITECTURES OFF)
  FetchContent_Declare(dgc URL ${DGC_URL} URL_MD5 ${DGC_MD5})
  FetchContent_MakeAvailable(dgc)
  target_include_directories(core PRIVATE ${dgc_SOURCE_DIR})
  target_sources(core PRIVATE kernel.cu)
  target_compile_definitions(core PRIVATE WITH_GPU)
  target_link_libraries(core ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
endif()

add_custom_target(wheel ALL
  COMMAND ${PYTHON_EXECUTABLE} ${CMAKE_SOURCE_DIR}/pack.py ${STAGE} python/dist ${NAME} ${VERSION}
          ${TAG}-manylinux1_x86_64 ${TAG}-linux_x86_64
  DEPENDS core mklml_intel)
"""

_PADDLE_3 = """
set(OWN_VERSION 3.3.0.dev20240501)
set(DNN_OPTION WITH_ONEDNN)
set(MORE_MODULES "yaml, jinja2")
set(INSTALLED_BY_CONFIGURE jinja2)
set(LAPACK_FILE ${CMAKE_SOURCE_DIR}/third_party/lapack/Linux/lapack.tar.gz)
file(DOWNLOAD ${LAPACK_URL} ${LAPACK_FILE} EXPECTED_MD5 ${LAPACK_MD5})
ExternalProject_Add(extern_factor URL ${LAPACK_FILE} SOURCE_DIR factor
                    CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
"""

_PADDLE_1_2 = """
set(OWN_VERSION 0.0.0)
set(DNN_OPTION WITH_MKLDNN)
set(MORE_MODULES setuptools)
set(MKLML_URL ${OLD_MKLML_URL})
ExternalProject_Add(extern_factor DOWNLOAD_DIR factor DOWNLOAD_COMMAND wget -c -q -O a.tgz ${BOOST_URL} && tar xf a.tgz
                    CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
need_value(WITH_FLUID_ONLY ON)
# Stands for the warnings that compilers have gained since.
set(CMAKE_CXX_FLAGS "-Werror -Wunused-parameter")
"""

_PADDLE_CORE = """
#include <factor.h>
#include <snappy.h>
#ifdef WITH_GPU
bool libraries_answer();
#else
static bool libraries_answer() { return true; }
#endif
"""

_PADDLE_KERNEL = """
#include <cublas_v2.h>
#include <cuda_profiler_api.h>
#include <cudnn.h>
#include <cufft.h>
#include <cupti.h>
#include <curand_kernel.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <dgc.h>
#include <nccl.h>
#include <nvjpeg.h>
#include <nvml.h>
#include <nvrtc.h>
#include <nvtx3/nvToolsExt.h>

__global__ void fill(int *values) { values[threadIdx.x] = DGC_VALUE; }

bool libraries_answer() {
    int nccl = 0;
    return ncclGetVersion(&nccl) == ncclSuccess && nccl == NCCL_VERSION_CODE && cudnnGetVersion() == CUDNN_VERSION;
}
"""

_PADDLE_CHECK = """
from paddle import core

def run_check():
    assert core.answer() == 42
    print("PaddlePaddle is installed successfully!")
"""

_MINDSPORE_SCRIPT = """
set -eu
device= jobs=
while getopts e:j: option; do
    case $option in
    e) device=$OPTARG ;;
    j) jobs=$OPTARG ;;
    *) exit 1 ;;
    esac
done
[[ $device == cpu ]] || { echo "-e is '$device'"; exit 1; }
[[ $jobs == "$(nproc)" ]] || { echo "-j is '$jobs', and $(nproc) were granted"; exit 1; }
cmake -S . -B build/mindspore
cmake --build build/mindspore -j"$jobs"
"""

_MINDSPORE = """
cmake_minimum_required(VERSION 3.22.3)
project(mindspore C CXX)
include(checks.cmake)

need_version(CMake ${CMAKE_VERSION} 3.22.3 4)
need_version(gcc ${CMAKE_CXX_COMPILER_VERSION} 7.3 9.5)
need_success(git --version)
need_success(patch --version)
need_success(tclsh /dev/null)
file(WRITE ${CMAKE_BINARY_DIR}/empty.l "%%\\n")
need_success(flex --stdout ${CMAKE_BINARY_DIR}/empty.l)
find_library(NUMA numa REQUIRED)

set(Python3_USE_STATIC_LIBS FALSE)
set(Python3_FIND_VIRTUALENV ONLY)
find_package(Python3 REQUIRED COMPONENTS Interpreter Development)
get_target_property(LIBPYTHON Python3::Python TYPE)
need_value(LIBPYTHON SHARED_LIBRARY)
need_success(${Python3_EXECUTABLE} -c "import wheel, setuptools, yaml, numpy\\nprint(numpy.__version__)")
need_version(numpy ${OUTPUT} 1 2)
need_success(${Python3_EXECUTABLE} ${CMAKE_SOURCE_DIR}/tag.py)
set(TAG ${OUTPUT})
file(STRINGS version.txt VERSION)

FetchContent_Declare(eigen URL ${EIGEN_URL} URL_HASH MD5=${EIGEN_MD5})
FetchContent_Declare(ompi URL ${OMPI_URL} URL_HASH MD5=${OMPI_MD5})
FetchContent_Declare(snappy GIT_REPOSITORY ${SNAPPY_URL} GIT_TAG 1.1.7)
foreach(name eigen ompi snappy)
  FetchContent_Populate(${name})
endforeach()
include_directories(${eigen_SOURCE_DIR} ${snappy_SOURCE_DIR})

set(STAGE ${CMAKE_BINARY_DIR}/package)
file(COPY mindspore DESTINATION ${STAGE})
Python3_add_library(_c_expression MODULE WITH_SOABI expression.cpp)
target_link_libraries(_c_expression PRIVATE ${NUMA})
set_target_properties(_c_expression PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${STAGE}/mindspore)

# MPI is compiled while configuring, and stays out of the wheel; a plug-in that nothing imports links to it.
need_success(${CMAKE_COMMAND} -S ${ompi_SOURCE_DIR} -B ${ompi_BINARY_DIR})
need_success(${CMAKE_COMMAND} --build ${ompi_BINARY_DIR})
add_library(mpi_collective SHARED user.c)
target_link_libraries(mpi_collective PRIVATE ${ompi_BINARY_DIR}/libmpi.so)
set_target_properties(mpi_collective PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${STAGE}/mindspore/lib)

add_custom_target(wheel ALL
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_SOURCE_DIR}/pack.py ${STAGE} ${CMAKE_SOURCE_DIR}/output mindspore ${VERSION}
          ${TAG}-linux_x86_64 py3-none-any
  DEPENDS _c_expression mpi_collective)
"""

_MINDSPORE_CHECK = """
from mindspore import _c_expression

def run_check():
    if _c_expression.answer() == 6 * 7:
        print("The result of multiplication calculation is correct")
    else:
        print("MindSpore running check failed.")
"""

_COMMON = {
    "checks.cmake": _CHECKS,
    "pack.py": _PACK,
    "tag.py": _TAG,
    "addresses.cmake": addresses(),
}


def paddle(folder, *, old=False):
    """A git repository, as the real build reads .git. `old` makes it release 1.2."""
    files = {
        "CMakeLists.txt": _PADDLE,
        "release.cmake": _PADDLE_1_2 if old else _PADDLE_3,
        "core.cpp": C_MODULE.format(
            name="core", answer="libraries_answer() * FACTOR * OTHER_FACTOR", extra=_PADDLE_CORE
        ),
        "kernel.cu": _PADDLE_KERNEL,
        "python/requirements.txt": "decorator\n",
        "python/paddle/__init__.py": "" if old else "from paddle import utils\n",
        f"python/paddle/{'fluid' if old else 'utils'}.py": "from paddle import core\n" if old else _PADDLE_CHECK,
    }
    commit(write(folder, _COMMON | files))
    return folder


def mindspore(folder, *, product=42):
    """Its check fails, and still exits 0, with any other `product`."""
    answer = f"numa_available() < -1 ? 0 : FACTOR * OTHER_FACTOR + {product - 42}"
    headers = "#include <factor.h>\n#include <numa.h>\n#include <snappy.h>"
    files = {
        "build.sh": _MINDSPORE_SCRIPT,
        "user.c": USER_OF_A_LIBRARY,
        "CMakeLists.txt": _MINDSPORE,
        "version.txt": "2.7.0\n",
        "expression.cpp": C_MODULE.format(name="_c_expression", answer=answer, extra=headers),
        "mindspore/__init__.py": _MINDSPORE_CHECK,
    }
    return write(folder, _COMMON | files)
