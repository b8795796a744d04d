"""Looks for secrets wherever they could be read."""

import base64
import json
import subprocess
from pathlib import Path

import psycopg
from sqlmodel import select

from support.stores import Postgres
from wheelyard.service.database.encryption.columns import secret_columns
from wheelyard.service.database.encryption.stored import tables_with_secrets


def readable_in(content, secrets):
    """Return those of the secrets that are in `content`, as they are or as JSON, base64 or hex would write them."""
    content = content.encode() if isinstance(content, str) else content

    def forms(secret):
        raw = secret.encode()
        # The base64 of a part of a longer value depends on where the part starts.
        shifted = [base64.b64encode(raw[start:])[:-4] for start in range(3)]
        return [raw, json.dumps(secret)[1:-1].encode(), raw.hex().encode(), *shifted]

    return sorted(secret for secret in secrets if any(form in content for form in forms(secret)))


def database_bytes(data, database_url=None):
    """SQLite's file and journal, free pages included. For PostgreSQL, a dump and the files of its tables."""
    if database_url is None:
        return b"".join(path.read_bytes() for path in data.glob("wheelyard.db*"))
    dump = subprocess.run([Postgres.programs() / "pg_dump", database_url], capture_output=True, check=True).stdout
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        folder, files = connection.execute(
            "SELECT current_setting('data_directory'), array_agg(pg_relation_filepath(oid)) FROM pg_class "
            "WHERE oid >= 16384 AND relkind IN ('r', 't', 'i')"
        ).fetchone()
    return dump + b"".join(Path(folder, name).read_bytes() for name in files)


def decrypted_secrets(db):
    """Map each encrypted column to its values that are secret."""
    with db.reading() as session:
        return {
            str(column): sorted((each for each in session.exec(select(column)) if kind.is_secret(each)), key=str)
            for table in tables_with_secrets()
            for column, kind in secret_columns(table)
        }
