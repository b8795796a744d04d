"""The faults of the fault run, and a reader that checks what the service serves meanwhile."""

import hashlib
import os
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import redis

from support.disks import fill

# In the data folder, and in the cache.
_STORED = ("artifacts/*/*",)
_RECORDS = ("backend-answers/*", "kept/**/*", "compiler-caches/**/*")
_CACHED = ("downloads/*/*", "environments/*/**/tool*", "resolutions/*", "git/*/objects/*/*")


class Havoc:
    FAULTS = (*["left", "right", "wheel", "cache"] * 2, "api", "redis", "flush", "record", "disk")

    def __init__(self, cluster, data, cache, chance):
        self.struck = Counter()
        self._cluster, self._data, self._cache, self._chance = cluster, data, cache, chance

    def strike(self, fault):
        if fault in self._cluster.parts:
            self._cluster.kill(fault)
            self._cluster.launch(fault)
        elif fault == "flush":
            with suppress(redis.ConnectionError):
                self._cluster.redis.flushall()
        elif fault == "disk":
            fill(self._data / "filler")
            time.sleep(self._chance.uniform(0.5, 3))
            (self._data / "filler").unlink()
        elif not self._damage_some(self._cache if fault == "cache" else self._data, fault):
            return
        self.struck[fault] += 1

    def _damage_some(self, folder, fault):
        """Damage one file of each kind. Half of the time it is the newest, which a build is likely to be using."""
        damaged = 0
        for pattern in {"wheel": _STORED * 3, "record": _RECORDS, "cache": _CACHED}[fault]:
            with suppress(FileNotFoundError):
                files = (path for path in folder.glob(pattern) if path.is_file() and not path.is_symlink())
                if found := sorted((path for path in files if path.name[0] != "."), key=os.path.getctime):
                    damage(self._chance.choice([found[-1], self._chance.choice(found)]), self._chance)
                    damaged += 1
        self.struck["damaged files"] += damaged
        return damaged


def damage(path: Path, chance):
    """Delete the file, cut it short or flip a byte. Its modification time stays."""
    before, how = path.stat(), chance.choice(["delete", "cut", "flip", "flip"])
    if how == "delete" or before.st_size == 0:
        path.unlink()
        return
    path.chmod(before.st_mode | 0o200)
    with path.open("r+b") as file:
        file.seek(place := chance.randrange(before.st_size))
        if how == "cut":
            file.truncate()
        else:
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, place)[0] ^ 1]), place)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


class Reader:
    """Downloads wheels without pause, whole and in ranges. A refusal is fine; a wrong byte is not."""

    def __init__(self, http):
        self.answers = Counter()
        self._http, self._chance = http, random.Random(7)
        self._wheels, self._contents = {}, {}
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._read)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()

    def _read(self):
        while not self._over.wait(0.5):
            with suppress(httpx.HTTPError):
                newest = self._http.get("/api/v1/wheels", params={"limit": 3}).raise_for_status().json()["wheels"]
                self._wheels |= {wheel["url"]: wheel["sha256"] for wheel in newest}
                for url in [
                    *list(self._wheels)[-1:],
                    *self._chance.sample(list(self._wheels), min(len(self._wheels), 3)),
                ]:
                    self.answers[self._download(url)] += 1

    def _download(self, url):
        known = self._contents.get(url)
        start = self._chance.randrange(len(known)) if known and self._chance.random() < 0.5 else None
        response = self._http.get(url, headers={} if start is None else {"Range": f"bytes={start}-"})
        if not response.is_success:
            return f"refused with {response.status_code}"
        if start is not None:
            return "right" if response.content == known[start:] else "wrong"
        if hashlib.sha256(response.content).hexdigest() != self._wheels[url]:
            return "wrong"
        self._contents[url] = response.content
        return "right"
