"""Real PostgreSQL and S3 servers, each started for the tests on loopback."""

import hashlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
import httpx
import psycopg

from support.commands import PATIENCE_SECONDS, run, wait_for
from support.programs import installed
from support.servers import free_port


class Postgres:
    @staticmethod
    def programs():
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
        return Path(found[0]).resolve().parent if found else None

    def __enter__(self):
        # It refuses to run as root, and nobody else can enter pytest's folders.
        self._folder = Path(tempfile.mkdtemp(prefix="wheelyard-postgres-"))
        self._as = {"user": 65534, "group": 65534, "cwd": self._folder} if os.geteuid() == 0 else {}
        if self._as:
            os.chown(self._folder, 65534, 65534)
        self.port = free_port()
        options = ["--auth=trust", "--username=yard", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run(self.programs() / "initdb", "--pgdata", self._folder, *options, **self._as)
        self.start()
        return self

    def start(self):
        options = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._process = subprocess.Popen(
            [self.programs() / "postgres", *options], stderr=subprocess.DEVNULL, **self._as
        )
        ready = [self.programs() / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_for(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self._process.send_signal(2)
        self._process.wait(PATIENCE_SECONDS)

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def database_for(self, folder):
        name, server = (
            f"yard_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}",
            f"postgresql://yard@127.0.0.1:{self.port}",
        )
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
                connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class S3Server:
    """conda-forge's MinIO, with one empty bucket."""

    def __init__(self, folder):
        self._folder = folder
        self._address = f"127.0.0.1:{free_port()}"
        self.variables = {"AWS_ACCESS_KEY_ID": "yard", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        self.variables |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        self.settings = {"storage_url": "s3://wheels/team", "s3_endpoint": f"http://{self._address}"}

    def __enter__(self):
        self._folder.mkdir()
        self.start()
        keys = {name.lower(): self.variables[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        self._client = boto3.client("s3", "us-east-1", endpoint_url=self.settings["s3_endpoint"], **keys)
        self._client.create_bucket(Bucket="wheels")
        return self

    def start(self):
        user, password = self.variables["AWS_ACCESS_KEY_ID"], self.variables["AWS_SECRET_ACCESS_KEY"]
        env = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": self._folder}
        self._process = subprocess.Popen(
            [
                installed("minio-server") / "bin/minio",
                "server",
                "--quiet",
                "--address",
                self._address,
                self._folder / "objects",
            ],
            env=env | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on"},
        )
        wait_for(self._is_ready)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __exit__(self, *_):
        self.stop()

    def keys(self):
        return [found["Key"] for found in self._client.list_objects_v2(Bucket="wheels").get("Contents", ())]

    def _is_ready(self):
        try:
            return httpx.get(f"http://{self._address}/minio/health/cluster").is_success
        except httpx.TransportError:
            return False
