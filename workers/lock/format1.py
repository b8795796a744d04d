"""The digest of a format 1 lock, as a function of its JSON.

Users hold locks whose digests were computed this way, so nothing here may change. For the same reason this module
imports no model and no current default. Keys that it does not name are hashed as they stand, so a key added later
must be left out of the JSON unless it is used.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

Json = Mapping[str, Any]

# What a recipe key means when a lock does not have it. A value that equals its default is not hashed.
RECIPE_DEFAULTS: Json = {
    "package-dir": ".",
    "packages": [],
    "windows-packages": [],
    "requires": [],
    "env": {},
    "config-settings": {},
    "before-build": None,
    "command": None,
    "cmake": None,
    "wheels": [],
    "gcc": "13",
    "glibc": "2.28",
    "cflags": [],
    "cxxflags": [],
    "nvccflags": [],
    "ldflags": [],
    "patches": [],
    "downloads": [],
    "repair": {"exclude": [], "bundle": []},
    "image": None,
    "network": False,
    "cuda": None,
    "architectures": [],
    "platform": "linux_x86_64",
}
DEFAULT_ASSEMBLY = 2

_CMAKE_DEFAULTS: Json = {"defines": {}, "targets": [], "build-dir": "build"}
_DOWNLOAD_DEFAULTS: Json = {"unpack": False, "fetch-content": None}
# These cannot change a wheel's bytes.
_UNHASHED_RECIPE_KEYS = ("test", "accept", "needs", "memory-per-job", "requires-python")


def digest(inputs: Json) -> str:
    return _sha256(hashed_inputs(inputs))


def hashed_inputs(inputs: Json) -> dict[str, Any]:
    """Return the part of a lock's `inputs` that can change a wheel's bytes."""
    return {
        **inputs,
        "source": hashed_source(inputs["source"]),
        "requirements": [hashed_requirement(pin) for pin in inputs["requirements"]],
        "recipe": hashed_recipe(inputs["recipe"]),
        "toolchain": [layer_digest(layer) for layer in inputs["toolchain"]],
        "own_image": inputs["own_image"] and inputs["own_image"]["id"],
        **({"downloads": list(map(hashed_download, inputs["downloads"]))} if "downloads" in inputs else {}),
        **({"sdist": _hashed_sdist(inputs["sdist"])} if "sdist" in inputs else {}),
    }


def _hashed_sdist(sdist: Json) -> dict[str, Any]:
    return {**sdist, "made_by": sdist["made_by"] and hashed_inputs(sdist["made_by"])}


def hashed_download(download: Json) -> dict[str, Any]:
    """A mirror may send other headers, and no two packs of a repository have the same bytes or size."""
    return _without(download, "headers", "pack", "size")


def hashed_source(source: Json) -> dict[str, Any]:
    hashed = _without(source, "url")
    if "submodules" in source:
        hashed["submodules"] = [_without(submodule, "url") for submodule in source["submodules"]]
    return hashed


def hashed_requirement(pin: Json) -> dict[str, Any]:
    hashed = _without(pin, "url")
    if "source" in pin:
        hashed["source"] = hashed_source(pin["source"])
        hashed["built_with"] = [hashed_requirement(each) for each in pin["built_with"]]
    return hashed


def hashed_recipe(recipe: Json) -> dict[str, Any]:
    hashed = _without_defaults(_without(recipe, *_UNHASHED_RECIPE_KEYS), RECIPE_DEFAULTS)
    for key, defaults in (("cmake", _CMAKE_DEFAULTS), ("repair", RECIPE_DEFAULTS["repair"])):
        if key in hashed:
            hashed[key] = _without_defaults(hashed[key], defaults)
    if "downloads" in hashed:
        hashed["downloads"] = [
            _without_defaults(_without(download, "url"), _DOWNLOAD_DEFAULTS) for download in hashed["downloads"]
        ]
    if "download-hosts" in hashed:  # they are addresses; only having some changes how the build runs
        hashed["download-hosts"] = True
    return hashed


def layer_digest(layer: Json) -> str:
    hashes = [package["sha256"] for package in layer["packages"]]
    return _sha256([layer.get("assembly", DEFAULT_ASSEMBLY), layer["name"], layer["role"], hashes])


def _without(table: Json, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _without_defaults(table: Json, defaults: Json) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in defaults or value != defaults[key]}


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
