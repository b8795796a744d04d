"""Projects whose builds download, and the servers that they download from."""

from contextlib import ExitStack

from support.download_servers import DownloadServer, _authority, trusted_bundle
from support.gitea import Gitea
from support.projects import commit, git, scripted_project, write

# Each file that the shell script leaves in `got` goes into the wheel.
_GATHER = """
os.makedirs("got")
subprocess.check_call(["bash", "-ex", "download.sh"])
for each in sorted(os.listdir("got")):
    files["got/" + each] = open("got/" + each, "rb").read()
"""


class Servers(ExitStack):
    """A file server, and Gitea if asked for, both with TLS. `flags` allow them, and `close` stops them."""

    def __init__(self, folder, wheelyard):
        super().__init__()
        self._folder = folder
        wheelyard.settings["ca_bundle"] = trusted_bundle(folder)
        self.files = self.enter_context(DownloadServer(folder / "files"))
        self.flags = ["--allow-host", self.files.host]

    def start_gitea(self):
        (self._folder / "gitea").mkdir()
        gitea = self.enter_context(Gitea(self._folder / "gitea", _authority()))
        self.flags += ["--allow-host", gitea.host]
        return gitea


def downloading_project(folder, script, files=None, **options):
    return write(scripted_project(folder, _GATHER, **options), {"download.sh": script, **(files or {})})


def got_by(outcome):
    return {name[4:]: outcome.member(name).decode().strip() for name in outcome.members if name.startswith("got/")}


def lock_of(outcome):
    return f"{outcome.wheel}.lock.json"


def library(folder):
    """Its file `value` is "tagged" at v1, then "hashed", and "newest" on main. Returns the second commit."""
    commit(write(folder, {"value": "tagged"}), folder.name)  # so that no two libraries share a commit
    git(folder, "tag", "-a", "v1", "-m", "One")
    hashed = commit(write(folder, {"value": "hashed"}))
    commit(write(folder, {"value": "newest"}))
    return hashed
