"""Where an installation's keys are kept, and the keys that one database connection uses."""

import os
from collections.abc import Iterable
from pathlib import Path

from wheelyard.core.files import atomic_file
from wheelyard.core.settings import Settings
from wheelyard.service.database.encryption.keys import Key, SecretKeyError, key_id_of, parse_keys
from wheelyard.storage.interface import Storage
from wheelyard.storage.kept_records import read_record
from wheelyard.storage.store import ArtifactStore

KEY_FILE = "secret-key"

_LARGEST_FILE = 1 << 20


class KeyPlace:
    """The admin's setting or file, or else a file that Wheelyard makes. The newest key comes first."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._own_file = settings.data / KEY_FILE
        self.is_given = bool(settings.secret_key or settings.secret_key_file)
        # Machines that share a database and a bucket may share nothing else.
        self.is_in_bucket = not self.is_given and bool(settings.database_url and settings.storage_url)

    def __str__(self) -> str:
        if self._settings.secret_key:
            return "WHEELYARD_SECRET_KEY"
        if self.is_in_bucket:
            return f"{str(self._settings.storage_url).rstrip('/')}/{KEY_FILE}"
        return str(self._settings.secret_key_file or self._own_file)

    def read(self) -> list[Key]:
        if self._settings.secret_key:
            return parse_keys(self._settings.secret_key.get_secret_value(), str(self))
        if not self.is_in_bucket:
            return _keys_in(self._settings.secret_key_file or self._own_file)
        shared = parse_keys((read_record(self._bucket(), KEY_FILE) or b"").decode(errors="replace"), str(self))
        # The installation may have had a key before it had a bucket.
        return list(dict.fromkeys([*shared, *_keys_in(self._own_file)]))

    def add(self, key: Key) -> None:
        """Store a key before the others, which older backups still need. Call this in a write transaction."""
        assert not self.is_given
        content = "".join(f"{each.text}\n" for each in dict.fromkeys([key, *self.read()])).encode()
        if self.is_in_bucket:
            self._bucket().write(KEY_FILE, content)
            return
        # The key must be on the disk before anything is encrypted with it.
        with atomic_file(self._own_file, 0o600) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(self._own_file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _bucket(self) -> Storage:
        return ArtifactStore(self._settings).storage


def _keys_in(path: Path) -> list[Key]:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise SecretKeyError(
            "bad-secret-key",
            f"The key file {path} cannot be read: {error.strerror}.",
            "Make it a file that the user who runs Wheelyard may read.",
        ) from error
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    return parse_keys(content.decode(encoding, errors="replace"), str(path))


class KeyRing:
    """Reads its place again when it meets an unknown key, so a running process follows a rotation."""

    def __init__(self, place: KeyPlace, more: Iterable[Key] = ()) -> None:
        self.place = place
        self._known = {key.id: key for key in more}
        # The key that the database names for new values. It is set under the write lock, before each write.
        self.current: Key | None = None

    def find(self, key_id: str) -> Key:
        if key_id not in self._known:
            found = self.place.read()
            self._known |= {key.id: key for key in found}
            if key_id not in self._known:
                raise self._lacks(key_id, found)
        return self._known[key_id]

    def encrypt(self, text: str) -> str:
        if self.current is None:
            raise SecretKeyError("no-secret-key", "The database has no secret key yet.", "Run `wheelyard migrate`.")
        return self.current.encrypt(text)

    def decrypt(self, stored: str) -> str:
        """A value that an earlier version stored as plain text is returned as it is."""
        key_id = key_id_of(stored)
        return self.find(key_id).decrypt(stored) if key_id else stored

    def _lacks(self, key_id: str, found: list[Key]) -> SecretKeyError:
        state = f"holds only {', '.join(key.id for key in found)}" if found else "is missing or empty"
        return SecretKeyError(
            "wrong-secret-key" if found else "no-secret-key",
            f"The stored secrets are encrypted with the key {key_id}, but {self.place} {state}.",
            "Nothing is lost. Put that key there, or set WHEELYARD_SECRET_KEY to it; `wheelyard key show` prints it "
            "on a machine that has it. If it is lost for good, `wheelyard key reset` says how to go on.",
        )
