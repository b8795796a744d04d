"""An abi3 or py3-none wheel is built once, and serves the other Pythons of the same source and recipe."""

import time

from packaging.utils import parse_wheel_filename
from pydantic import BaseModel, TypeAdapter

from wheelyard.core.files import digest_of
from wheelyard.core.seals import seal
from wheelyard.core.tags import is_for_several_pythons
from wheelyard.images.layers import PYTHON_ROLES
from wheelyard.storage.interface import Storage
from wheelyard.storage.kept_records import FOLDER, read_value
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.runtime.build_cache import BuildCache, CachedBuild


class _Offer(BaseModel):
    lock: Lock
    made_at: float


_OFFERS = TypeAdapter(list[_Offer])


def family_of(lock: Lock) -> str:
    """Return a digest that ignores the lock's Python, and its requirements and downloads, which depend on that."""
    toolchain = [layer.digest for layer in lock.toolchain if layer.role not in PYTHON_ROLES]
    inputs = lock.hashed_inputs() | {"python": None, "requirements": None, "toolchain": toolchain}
    return digest_of(inputs | {"downloads": sorted(lock.recipe.download_hosts)})


def offer(storage: Storage, lock: Lock, cached: CachedBuild) -> None:
    if all(is_for_several_pythons(wheel.filename) for wheel in cached.wheels):
        others = [each for each in _offers(storage, lock) if each.lock.python != lock.python]
        storage.write(_key(lock), seal(_OFFERS, [*others, _Offer(lock=lock, made_at=time.time())]))


def find_shared(
    storage: Storage, wheels: BuildCache, lock: Lock, interpreter: Interpreter, not_before: float
) -> tuple[Lock, CachedBuild] | None:
    """Find a compatible wheel built for another Python. Ignore those older than `not_before`."""
    for each in _offers(storage, lock):
        cached = wheels.of(each.lock) if each.lock.python != lock.python and each.made_at >= not_before else None
        if cached and all(interpreter.rank(parse_wheel_filename(w.filename)[3]) is not None for w in cached.wheels):
            return each.lock, cached
    return None


def _offers(storage: Storage, lock: Lock) -> list[_Offer]:
    return read_value(storage, _key(lock), _OFFERS) or []


def _key(lock: Lock) -> str:
    return f"{FOLDER}/{family_of(lock)}.shared.json"
