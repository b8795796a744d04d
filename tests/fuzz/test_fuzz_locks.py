import json
from contextlib import suppress

import pytest
from compatibility.locks import lock_names, lock_text

from support.mutation import mutate_bytes, mutate_tree
from wheelyard.workers.lock import format1
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import Permissions, flags_to_rebuild, validate_lock
from wheelyard.workers.toolchains.conflicts import conflicts_in

pytestmark = pytest.mark.slow

LOCKS = [json.loads(lock_text(name)) for name in lock_names()]
for _lock in LOCKS:
    for _layer in _lock["inputs"]["toolchain"]:
        del _layer["packages"][2:]
_DOWNLOADS = [
    {"kind": "file", "url": "https://a.test/a", "sha256": "1" * 64, "size": 1, "headers": {"content-type": "a/b"}},
    {"kind": "git", "url": "https://a.test/b", "commit": "2" * 40, "other_commits": ["3" * 40], "pack": "4" * 64}
    | {"size": 1, "default_branch": "main", "refs": {"refs/heads/main": "2" * 40, "refs/tags/v1": "5" * 40}},
]
_PLAIN = LOCKS[lock_names().index("revision-2")]
_DOWNLOADING = _PLAIN["inputs"] | {"recipe": _PLAIN["inputs"]["recipe"] | {"download-hosts": ["a.test"]}}


def with_digest(lock, inputs):
    lock = lock | {"inputs": inputs}
    with suppress(Exception):  # with the right digest, it gets as far as validation
        lock["digest"] = format1.digest(inputs)
    return json.dumps(lock).encode()


def make_lock(rng):
    lock = rng.choice(LOCKS)
    if rng.random() < 0.1:
        return mutate_bytes(rng, json.dumps(lock).encode(rng.choice(["utf-8", "utf-16"])))
    if rng.random() < 0.2:
        return json.dumps(mutate_tree(rng, lock)).encode()
    return with_digest(lock, mutate_tree(rng, lock["inputs"]))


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


def test_any_downloads_in_a_lock_are_validated_or_refused(fuzz):
    def make(rng):
        return with_digest(_PLAIN, _DOWNLOADING | {"downloads": mutate_tree(rng, _DOWNLOADS)})

    assert fuzz(make, use_lock, 100).keys() >= {"accepted", "bad-lock"}
