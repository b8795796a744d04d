"""The variables and flags that turn a build in the Linux image into a cross build for Windows."""

from wheelyard.core.platforms import WINDOWS_AMD64
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, LayerRole
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.runtime.paths import SCRIPT_FOLDER

# By default, a DLL records when it was linked, and has a base address that depends on its path.
_REPRODUCIBLE_LINK = "-Wl,--no-insert-timestamp,--disable-auto-image-base"


def cross_build_setup(target: Target, image: Image) -> JobSetup:
    python, mingw = image.layer(LayerRole.WINDOWS_PYTHON).prefix, image.layer(LayerRole.MINGW).prefix
    python_library = f"{python}/libs/python{target.abi.removeprefix('cp')}.lib"
    sysroot = f"{mingw}/{WINDOWS_AMD64.triplet}/sysroot/usr"
    libraries = [f"{layer.prefix}/Library" for layer in image.layers if layer.role is LayerRole.WINDOWS_PACKAGES]
    # Before 3.12, pyconfig.h defines MS_WIN64 only for MSVC. It always leaves Py_GIL_DISABLED to the build.
    defines = ["-DMS_WIN64="] * (target.python_version < (3, 12)) + ["-DPy_GIL_DISABLED=1"] * target.free_threaded
    return JobSetup(
        env={
            "CC_FOR_BUILD": "/usr/bin/gcc",
            "CXX_FOR_BUILD": "/usr/bin/g++",
            "CMAKE_PREFIX_PATH": ":".join(libraries),
            "PKG_CONFIG_LIBDIR": ":".join(f"{each}/lib/pkgconfig" for each in libraries) or "/nowhere",
        },
        placeholders={"python_include": f"{python}/include/python{target.python}", "python_library": python_library},
        default_cflags=[*defines, *(flag for each in libraries for flag in ("-idirafter", f"{each}/include"))],
        # Every link gets Python's import library. One that does not use it gains no import from it.
        ldflags=[
            _REPRODUCIBLE_LINK,
            "-static-libgcc",
            *(f"-L{each}/lib" for each in libraries),
            f"-Wl,{python_library}",
        ],
        cmake_cache={
            "CMAKE_SYSTEM_NAME": "Windows",
            "CMAKE_SYSTEM_VERSION": "10.0",
            "CMAKE_SYSTEM_PROCESSOR": "AMD64",
            "CMAKE_CROSSCOMPILING_EMULATOR": f"/bin/bash;{SCRIPT_FOLDER}/run_for_cmake.sh",
            # Linux's headers and libraries must not be found.
            "CMAKE_IGNORE_PREFIX_PATH": f"/;/usr;/usr/local;/opt/wheelyard/{LayerRole.PACKAGES}",
            "CMAKE_IGNORE_PATH": "/usr/include;/usr/lib;/usr/lib64;/lib64;/usr/local/include;/usr/local/lib",
            "CMAKE_SYSTEM_PREFIX_PATH": sysroot,
        },
        wrappers={
            "before_compiler": "for_windows.sh",
            "cross": {
                "folder": f"{mingw}/bin",
                "triplet": WINDOWS_AMD64.triplet,
                "values": {
                    "linux_python": str(image.layer(LayerRole.PYTHON).prefix),
                    "windows_python": str(python),
                    "libraries": f"{sysroot}/lib",
                },
            },
        },
    )
