"""One secret key, and the form of what it encrypts: `encrypted:KEY_ID:FERNET_TOKEN`."""

import base64
import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy.exc import DontWrapMixin

from wheelyard.core.errors import ServiceError

SHORTEST_KEY = 32

_ENCRYPTED = re.compile(r"encrypted:(?P<key>[0-9a-f]{12}):(?P<token>gAAAA[^\n]*)")


class SecretKeyError(ServiceError, DontWrapMixin):
    """A stored secret cannot be read or written with the keys at hand."""


@dataclass(frozen=True)
class Key:
    text: str = field(repr=False)

    @classmethod
    def new(cls) -> "Key":
        return cls(secrets.token_hex(32))

    @cached_property
    def id(self) -> str:
        """Names the key in messages and beside each value. It reveals nothing about the key."""
        return self._derive(b"id", 6).hex()

    def encrypt(self, text: str) -> str:
        return f"encrypted:{self.id}:{self._fernet.encrypt(text.encode(errors='surrogatepass')).decode()}"

    def decrypt(self, stored: str) -> str:
        found = _ENCRYPTED.match(stored)
        try:
            return self._fernet.decrypt(found["token"].encode() if found else b"").decode(errors="surrogatepass")
        except InvalidToken:
            raise SecretKeyError(
                "damaged-secret",
                "A stored secret is damaged, and cannot be decrypted.",
                "`wheelyard check` names it. Restore a backup, or run `wheelyard key reset` and enter it again.",
            ) from None

    @cached_property
    def _fernet(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(self._derive(b"encryption", 32)))

    def _derive(self, purpose: bytes, length: int) -> bytes:
        return HKDF(SHA256(), length, salt=b"wheelyard", info=purpose).derive(self.text.encode(errors="replace"))


def key_id_of(stored: object) -> str | None:
    """Return the id of the key that encrypted a stored value, or None if it is not encrypted."""
    found = _ENCRYPTED.match(stored) if isinstance(stored, str) else None
    return found["key"] if found else None


def parse_keys(text: str, place: str) -> list[Key]:
    """Read keys that are separated by commas or white space."""
    words = text.replace("\ufeff", "").replace(",", " ").split()
    if any(len(word) < SHORTEST_KEY or not (word.isascii() and word.isprintable()) for word in words):
        raise SecretKeyError(
            "bad-secret-key",
            f"{place} holds something that is not a key. A key has {SHORTEST_KEY} or more ASCII characters.",
            "Put the key back as it was. For a new installation, `wheelyard key new` prints one.",
        )
    return list(map(Key, dict.fromkeys(words)))
