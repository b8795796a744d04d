import json
from contextlib import suppress

import pytest

from support.commands import ROOT
from support.mutation import mutate_bytes, mutate_tree
from wheelyard.workers.lock import format1
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import Permissions, flags_to_rebuild, validate_lock
from wheelyard.workers.toolchains.conflicts import conflicts_in

pytestmark = pytest.mark.slow

LOCKS = [json.loads(path.read_bytes()) for path in sorted(ROOT.glob("tests/locks/*.json"))]
for _lock in LOCKS:
    for _layer in _lock["inputs"]["toolchain"]:
        del _layer["packages"][2:]


def make_lock(rng):
    lock = rng.choice(LOCKS)
    if rng.random() < 0.1:
        return mutate_bytes(rng, json.dumps(lock).encode(rng.choice(["utf-8", "utf-16"])))
    if rng.random() < 0.2:
        return json.dumps(mutate_tree(rng, lock)).encode()
    lock = lock | {"inputs": mutate_tree(rng, lock["inputs"])}
    with suppress(Exception):  # with the right digest, it gets as far as validation
        lock["digest"] = format1.digest(lock["inputs"])
    return json.dumps(lock).encode()


def use_lock(content):
    lock_file = read_lock(content, "it")
    validate_lock(lock_file, "it", Permissions(network=True, image=True))
    lock = lock_file.inputs
    flags_to_rebuild(lock)
    list(conflicts_in(lock.recipe, lock.target))
    assert lock.release or lock.build_tag
    assert json.loads(lock.model_dump_json())["python"] == lock.python


def test_any_lock_is_validated_or_refused(fuzz):
    assert fuzz(make_lock, use_lock, 250).keys() >= {"accepted", "bad-lock"}
