"""Column types for secrets. Rotation, backups and `wheelyard check` find every column that has one.

Code reads and writes plain values. SQL sees only encrypted ones, so it cannot compare or search them. A migration
creates the column with the type's `impl`. If the key is lost, a nullable column is cleared, and otherwise its row is
deleted.
"""

import json
from typing import Any

from sqlalchemy import JSON, Column, Dialect, String, Table, Text, TypeDecorator

from wheelyard.core.addresses import hide_credentials
from wheelyard.service.database.encryption.key_ring import KeyRing
from wheelyard.service.database.encryption.keys import key_id_of

_RING = "wheelyard_key_ring"


def attach_ring(dialect: Dialect, ring: KeyRing) -> None:
    """Each engine has a dialect object of its own, and that is all that a column type is given."""
    setattr(dialect, _RING, ring)


class Encrypted(TypeDecorator[Any]):
    def encrypt(self, value: Any, ring: KeyRing) -> Any:
        return None if value is None else ring.encrypt(self._to_text(value))

    def decrypt(self, stored: Any, ring: KeyRing) -> Any:
        return self._from_text(ring.decrypt(stored)) if key_id_of(stored) else stored

    def is_secret(self, value: Any) -> bool:
        return value is not None

    def public_part(self, stored: str) -> Any:
        """Return what can be read without the key, or None."""
        return None

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return self.encrypt(value, getattr(dialect, _RING))

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return self.decrypt(value, getattr(dialect, _RING))

    def _to_text(self, value: Any) -> str:
        return json.dumps(value) if isinstance(self.impl_instance, JSON) else value

    def _from_text(self, text: str) -> Any:
        return json.loads(text) if isinstance(self.impl_instance, JSON) else text


class EncryptedString(Encrypted):
    impl = String
    cache_ok = True


class EncryptedText(Encrypted):
    impl = Text
    cache_ok = True


class EncryptedJSON(Encrypted):
    impl = JSON
    cache_ok = True


class _WithUrls(Encrypted):
    """Secret only if a URL in it has credentials. A copy without them is stored too, which outlives a lost key."""

    def encrypt(self, value: Any, ring: KeyRing) -> Any:
        if not self.is_secret(value):
            return value
        return f"{super().encrypt(value, ring)}\n{json.dumps(_without_credentials(value))}"

    def is_secret(self, value: Any) -> bool:
        # Stored as it is, text that looks encrypted would be decrypted when it is read.
        return _without_credentials(value) != value or key_id_of(value) is not None

    def public_part(self, stored: str) -> Any:
        return json.loads(stored.partition("\n")[2] or "null")


class TextWithUrls(_WithUrls):
    impl = Text
    cache_ok = True


class JSONWithUrls(_WithUrls):
    impl = JSON
    cache_ok = True


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_credentials(name): _without_credentials(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_credentials, value))
    return hide_credentials(value) if isinstance(value, str) else value


def secret_columns(table: Table) -> list[tuple[Column[Any], Encrypted]]:
    return [(column, column.type) for column in table.columns if isinstance(column.type, Encrypted)]
