"""conda-forge's Gitea on loopback, with one user, whose repositories are private unless a test says otherwise."""

import os
import secrets
import ssl
import subprocess

import httpx
import trustme

from support.commands import PATIENCE_SECONDS, run, wait_for
from support.programs import installed
from support.projects import git
from support.servers import free_port

_USER = "team"
# It reaches nothing but loopback. The tests may run as root, which it accepts only with the first line.
_CONFIGURATION = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
{tls}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = immediate
[log]
LEVEL = Error
"""


class Gitea:
    def __init__(self, folder, authority: trustme.CA | None = None):
        self._folder = folder
        self._port = free_port()
        self.host = f"127.0.0.1:{self._port}"
        self.url = f"{'https' if authority else 'http'}://{self.host}"
        self._tls, self._trusted = "", None
        if authority:
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key := folder / "server.pem")
            authority.cert_pem.write_to_path(trusted := folder / "authority.pem")
            self._tls, self._trusted = f"PROTOCOL = https\nCERT_FILE = {key}\nKEY_FILE = {key}", trusted

    def __enter__(self):
        programs, configuration = installed("gitea") / "bin", self._folder / "app.ini"
        configuration.write_text(_CONFIGURATION.format(port=self._port, url=self.url, tls=self._tls))
        command = [programs / "gitea", "--work-path", self._folder, "--config", configuration]
        environment = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": str(self._folder)}
        run(*command, "migrate", env=environment)
        user = ["--username", _USER, "--password", secrets.token_hex(16), "--email", "team@example.invalid"]
        self.token = run(*command, "admin", "user", "create", *user, "--access-token", env=environment).split()[-1]
        self._process = subprocess.Popen([*command, "web"], env=environment)
        headers = {"Authorization": f"token {self.token}"}
        trust = ssl.create_default_context(cafile=self._trusted)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1", headers=headers, timeout=PATIENCE_SECONDS, verify=trust
        )
        wait_for(self._answers)
        return self

    def _answers(self):
        assert self._process.poll() is None
        try:
            return self._http.get("/version").is_success
        except httpx.TransportError:
            return False

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def create(self, name, object_format="sha1", *, private=True):
        """Make an empty repository, and return its URL."""
        repository = {"name": name, "private": private, "object_format_name": object_format, "default_branch": "main"}
        return self._http.post("/user/repos", json=repository).raise_for_status().json()["clone_url"]

    def rename(self, name, new_name):
        self._http.patch(f"/repos/{_USER}/{name}", json={"name": new_name}).raise_for_status()

    def add_webhook(self, name, url, secret, encoding, events=("push",)):
        config = {"url": url, "secret": secret, "content_type": encoding}
        hook = {"type": "gitea", "active": True, "events": events, "config": config}
        self._http.post(f"/repos/{_USER}/{name}/hooks", json=hook).raise_for_status()

    def call(self, method, path, **body):
        return self._http.request(method, path, json=body or None).raise_for_status().json()

    def push(self, folder, name, *refs, owner=_USER):
        url = self.url.replace("://", f"://{_USER}:{self.token}@")
        git(folder, "push", "--quiet", f"{url}/{owner}/{name}.git", *refs, trusted=self._trusted)

    def publish(self, folder, name, object_format="sha1"):
        """Make a public repository with the folder's branches and tags, and return its URL."""
        url = self.create(name, object_format, private=False)
        self.push(folder, name, "--mirror")
        return url
