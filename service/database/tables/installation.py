"""Workers, and what all machines of an installation share."""

import secrets
from datetime import datetime

from sqlalchemy import BigInteger
from sqlmodel import Field, Session, SQLModel

from wheelyard.service.database.encryption.columns import EncryptedString


class WorkerRow(SQLModel, table=True):
    __tablename__ = "worker"

    name: str = Field(primary_key=True)
    sandbox: str
    slots: int
    machine: str = ""
    cores: int
    memory: int = Field(default=0, sa_type=BigInteger)
    slot_cores: int = 1
    slot_memory: int = Field(default=0, sa_type=BigInteger)
    disk_free: int = Field(sa_type=BigInteger)
    disk_size: int = Field(sa_type=BigInteger)
    gpu: bool = False
    draining: bool = False
    trouble: str | None = None
    seen_at: datetime

    @property
    def takes_builds(self) -> bool:
        return not self.draining and self.trouble is None


class SigningKeyRow(SQLModel, table=True):
    __tablename__ = "signing_key"

    id: int = Field(default=None, primary_key=True)
    private_key: str = Field(sa_type=EncryptedString)


class FactRow(SQLModel, table=True):
    """A named value that all machines must agree on, even if they share no folder."""

    __tablename__ = "fact"

    name: str = Field(primary_key=True)
    value: str

    @classmethod
    def made_once(cls, session: Session, name: str) -> str:
        """Return the random id with this name, creating it on first use."""
        session.add(fact := session.get(cls, name) or cls(name=name, value=secrets.token_hex(8)))
        return fact.value
