"""Starts the sandbox's half of the download proxy, at the first request, and has git say what it checks out."""

import os
import select
import shlex
import socket
import subprocess
import threading
from pathlib import Path

# nginx.conf has these two as well.
ADDRESS = ("127.0.0.1", 3128)
_FOLDER = Path("/tmp/wheelyard-proxy")

GIT_TEMPLATE = _FOLDER / "git-template"
# This file in the output folder lists the commits.
CHECKED_OUT = "checked-out"


def start_proxy(nginx: str, shell: str, output: str) -> None:
    _FOLDER.mkdir(exist_ok=True)
    _write_git_template(shell, Path(output, CHECKED_OUT))
    listener = socket.create_server(ADDRESS, backlog=1024)
    threading.Thread(target=_run_nginx, args=[nginx, listener], daemon=True).start()


def _run_nginx(nginx: str, listener: socket.socket) -> None:
    select.select([listener], [], [])
    (_FOLDER / "tls").unlink(missing_ok=True)
    command = [nginx, "-e", "/dev/null", "-p", str(_FOLDER), "-c", str(Path(__file__).with_name("nginx.conf"))]
    if os.geteuid() == 0:  # as under a rootless engine. nginx would look for the user "nobody"
        command += ["-g", f"user {os.environ['USER']};"]
    listener.setblocking(False)
    # nginx takes over the sockets that this variable lists. If it ends, closing ours makes tools fail, and not wait.
    with listener:
        subprocess.run(command, env={"NGINX": f"{listener.fileno()};"}, pass_fds=[listener.fileno()], check=False)


def _write_git_template(shell: str, log: Path) -> None:
    """Git copies this into each repository that the build clones."""
    (GIT_TEMPLATE / "hooks").mkdir(parents=True, exist_ok=True)
    (GIT_TEMPLATE / "info").mkdir(exist_ok=True)
    # By default, the length of a short hash follows the number of objects, and a replay has fewer.
    (GIT_TEMPLATE / "config").write_text("[core]\n\tabbrev = 7\n")
    has_files = '[ -e "$(git rev-parse --git-path index)" ]'
    report = f"{has_files} && git rev-parse --quiet --verify HEAD >>{shlex.quote(str(log))}\nexit 0\n"
    # `git reset` runs only the second hook, which gets a line for each ref that changes.
    moves_head = '[[ $1 = committed && $(cat) =~ " "(HEAD|refs/heads/) ]] && '
    for name, condition in (("post-checkout", ""), ("reference-transaction", moves_head)):
        (hook := GIT_TEMPLATE / "hooks" / name).write_text(f"#!{shell}\nunset GIT_TRACE2_EVENT\n{condition}{report}")
        hook.chmod(0o755)
