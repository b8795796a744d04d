"""Tiny files for the addresses that PaddlePaddle and MindSpore download from, and a mirror that serves them."""

import gzip
import hashlib
import io
import tarfile
from urllib.parse import urlsplit

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from support.projects import commit, git, write

_PROVIDER = "int rank(void) { return 0; }\n"
USER_OF_A_LIBRARY = "int rank(void);\nint is_first(void) { return rank() == 0; }\n"
_MPI = """
cmake_minimum_required(VERSION 3.22)
project(mpi C)
add_library(mpi SHARED provider.c)
set_target_properties(mpi PROPERTIES SOVERSION 40)
"""

# By the CMake variable that holds each address.
_ARCHIVES = {
    "LAPACK": (
        "https://paddlepaddledeps.bj.bcebos.com/lapack_lnx_v3.10.0.20210628.tar.gz",
        {"factor.h": "#define FACTOR 6\n"},
    ),
    "MKLML": (
        "http://paddlepaddledeps.bj.bcebos.com/mklml_lnx.tgz",
        {"provider.c": _PROVIDER, "user.c": USER_OF_A_LIBRARY},
    ),
    "OLD_MKLML": (
        "http://paddlepaddledeps.cdn.bcebos.com/mklml_lnx_2019.0.20180710.tgz",
        {"provider.c": _PROVIDER, "user.c": USER_OF_A_LIBRARY},
    ),
    "BOOST": ("http://paddlepaddledeps.cdn.bcebos.com/boost_1_41_0.tar.gz", {"factor.h": "#define FACTOR 6\n"}),
    "DGC": ("https://fleet.bj.bcebos.com/dgc/collective_f66ef73.tgz", {"dgc.h": "#define DGC_VALUE 42\n"}),
    "OMPI": (
        "https://github.com/open-mpi/ompi/archive/v4.0.3.tar.gz",
        {"CMakeLists.txt": _MPI, "provider.c": _PROVIDER},
    ),
    "EIGEN": (
        "https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz",
        {"factor.h": "#define FACTOR 6\n"},
    ),
}
_CLONED = "https://github.com/google/snappy"
INDEX_HOST = urlsplit(PYPI_SIMPLE_ENDPOINT).hostname
_INDEX = f"https://{INDEX_HOST}/"


def _archive_of(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(content.getvalue(), mtime=0)


def addresses():
    """Return CMake code that sets each address, and the MD5 of its archive."""
    lines = [f"set(SNAPPY_URL {_CLONED})"]
    for name, (url, files) in _ARCHIVES.items():
        lines += [f"set({name}_URL {url})", f"set({name}_MD5 {hashlib.md5(_archive_of(files)).hexdigest()})"]
    return "\n".join([*lines, ""])


def serve_downloads(mirror, scratch):
    """Fill a DownloadServer, and return the value of WHEELYARD_DOWNLOAD_MIRRORS that maps the real hosts to it."""
    for url, files in _ARCHIVES.values():
        mirror.add(url.partition("://")[2], _archive_of(files))
    commit(write(scratch, {"snappy.h": "#define OTHER_FACTOR 7\n"}))
    git(scratch, "tag", "1.1.7")
    mirror.add_repository(scratch, _CLONED.partition("://")[2])
    mirror.add_wheel("jinja2", "3.0")
    sites = {tuple(url.split("/")[0:3:2]) for url, _ in _ARCHIVES.values()}
    pairs = [f"{scheme}//{host}/={mirror.url}/{host}/" for scheme, host in sorted(sites)]
    return ",".join([*pairs, f"{_INDEX}={mirror.url}/"])
