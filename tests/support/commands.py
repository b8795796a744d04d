"""Runs the `wheelyard` command, and pip, as users do."""

import json
import os
import shlex
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

HOST_PYTHON = "{}.{}".format(*sys.version_info)
ROOT = Path(__file__).parents[2]
# Only a hang should outlast this. Any test may be the first, and wait for images on a slow and busy machine.
PATIENCE_SECONDS = 600


@dataclass
class Outcome:
    code: int
    stdout: str
    log: str

    @property
    def builds(self):
        return json.loads(self.stdout)["builds"]

    @property
    def build(self):
        [build] = self.builds
        return build

    def of(self, build):
        """The outcome of one of several builds."""
        return Outcome(self.code, json.dumps({"builds": [build]}), self.log)

    @property
    def error(self):
        return self.build["error"] if self.builds else json.loads(self.stdout)["error"]

    @property
    def steps(self):
        return {step["name"]: step["status"] for step in self.build["steps"]}

    @property
    def findings(self):
        """Each message, by severity and code."""
        found = {}
        for finding in self.build["findings"]:
            key = f"{finding['severity']} {finding['code']}"
            found[key] = f"{found.get(key, '')} {finding['message']}".strip()
        return found

    @property
    def warnings(self):
        assert self.code == 0, self.log
        return [key for key in self.findings if not key.startswith("info")]

    @property
    def members(self):
        with zipfile.ZipFile(self.wheel) as archive:
            return archive.namelist()

    @property
    def wheel(self):
        assert self.code == 0, self.log
        [wheel] = self.build["wheels"]
        return Path(unquote(urlsplit(wheel["url"]).path))

    @property
    def sha256(self):
        assert self.code == 0, self.log
        return self.build["wheels"][0]["sha256"]

    @property
    def lock(self):
        return json.loads(self.wheel.with_name(f"{self.wheel.name}.lock.json").read_text())

    def member(self, name):
        with zipfile.ZipFile(self.wheel) as archive:
            return archive.read(name)


class Wheelyard:
    def __init__(self, folder, sandbox, program=(sys.executable, "-m", "wheelyard"), **process_options):
        self.folder = folder
        self.data = folder / "data"
        self.program = list(program)
        self.settings = {"data": self.data, "sandbox": sandbox}
        self.variables = {}
        self.process_options = process_options

    def environment(self, **settings):
        ours = {f"WHEELYARD_{name.upper()}": str(value) for name, value in {**self.settings, **settings}.items()}
        return {**os.environ, **self.variables, **ours}

    def start(self, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **settings):
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            env=self.environment(**settings),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            text=True,
            **self.process_options,
        )

    def run(self, *arguments, **settings):
        with self.start(*arguments, **settings) as process:
            try:
                stdout, log = process.communicate()
            finally:
                process.terminate()
        assert "/wheelyard/cli/" not in log, f"a traceback reached the user:\n{log}"
        return Outcome(process.returncode, stdout, log)

    def build(self, source, *options, **settings):
        return self.run("build", source, "--json", *options, **settings)


def run(*argv, **options):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def pip(python, *arguments):
    return run(sys.executable, "-m", "pip", "--python", python, *arguments)


def run_in_shell(python, command):
    """Run a command as it was shown, with `pip` standing for the pip of `python`."""
    own_pip = shlex.join([sys.executable, "-m", "pip", "--python", str(python)])
    return run("bash", "-c", f'pip() {{ {own_pip} "$@"; }}; {command}')


def uv(*arguments, **options):
    return run(sys.executable, "-m", "uv", *arguments, **options)


def wait_for(condition, account=str):
    """Poll until `condition` gives something true, and return that. If it never does, show `account`."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < PATIENCE_SECONDS, f"gave up waiting for {condition}\n{account()}"
        time.sleep(min(0.02 + waited / 8, 1))  # each look takes processor time from what is awaited
    return value
