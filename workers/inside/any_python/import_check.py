"""Usage: import_check.py [--wait] [--report] WHEEL... Imports the wheels' top-level packages and compiled modules.

Each is imported in a process of its own, and gets a line `import NAME: OUTCOME`, which the worker reads.
--report is for after a project's own test: it tries only the compiled modules, and never fails.
--wait imports nothing until a line of input has come.
"""

import importlib
import marshal
import os
import re
import signal
import sys
import traceback
import zipfile

# Usually shipped by accident, and importing them needs tools that users do not have.
NOT_FOR_IMPORT = {"benchmarks", "conftest", "doc", "docs", "example", "examples", "setup", "test", "tests"}
ENTRY_POINTS = ("init",) if sys.version_info[0] == 2 else ("PyInit_", "PyModExport_")
# The first word of an outcome.
OK, NEEDS, FAILED, UNLOADABLE = "ok", "needs", "FAILED", "unloadable"
REPORT_HEADING = "The test command passed. The wheel's compiled modules, each imported alone:"
# A report must not hold up a wheel that has passed its test.
REPORT_SECONDS = 60
TIMED_OUT = FAILED + " (it took over %d s)" % REPORT_SECONDS
LOADER_ERROR = re.compile("undefined symbol|cannot open shared object|DLL load failed")


def installed_path(member):
    # type: (str) -> str
    return re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member)


def module_name(path):
    # type: (str) -> str
    """Return the dotted name of a file such as `pkg/fast.abi3.so`, or an empty string if it has none."""
    parts = path.split("/")
    parts[-1] = parts[-1].partition(".")[0]
    if not all(re.match(r"[^\W\d]\w*$", part) for part in parts):
        return ""
    return ".".join(parts[:-1] if parts[-1] == "__init__" and len(parts) > 1 else parts)


def has_abi_suffix(path):
    # type: (str) -> bool
    return re.search(r"\.(?:abi3t?|cp(?:ython-)?[0-9][\w-]*)\.(?:so|pyd)$|\.pyd$", path) is not None


class Wheel(object):
    """Sorts a wheel's files by how they are tried."""

    def __init__(self, filename):
        # type: (str) -> None
        self.project = os.path.basename(filename).partition("-")[0].lower().replace(".", "_")
        self.extensions = {}  # type: dict[str, str]
        # Named like extension modules but with no entry point: the package loads them with ctypes or cffi.
        self.libraries = {}  # type: dict[str, str]
        self.sources = {}  # type: dict[str, str]
        with zipfile.ZipFile(filename) as archive:
            for member in archive.namelist():
                path = installed_path(member)
                name = module_name(path)
                if name and path.endswith((".so", ".pyd")):
                    content, last = archive.read(member), name.rpartition(".")[2]
                    if any((entry + last + "\0").encode("utf-8") in content for entry in ENTRY_POINTS):
                        self.extensions[name] = path
                    elif has_abi_suffix(path):
                        self.libraries[name] = path
                elif name and path.partition(".")[2] == "py" and name.rpartition(".")[2] != "__main__":
                    self.sources[path] = name
        found = set(self.extensions) | set(map(self._outermost_package, self.sources))
        self.modules = sorted({name for name in found if name.split(".")[0] not in NOT_FOR_IMPORT} or found)
        self.main = self._main_modules()

    def _outermost_package(self, path):
        # type: (str) -> str
        """Namespace folders above that package have no code to try."""
        parts = path[: -len(".py")].split("/")
        depths = (n for n in range(1, len(parts)) if "/".join(parts[:n] + ["__init__.py"]) in self.sources)
        return ".".join(parts[: next(depths, max(len(parts) - 1, 1))])

    def _main_modules(self):
        # type: () -> list[str]
        """Return the module that is named after the project, or else the public Python ones, or the one public one."""
        named = [name for name in self.modules if name.lower().replace(".", "_") == self.project]
        public = [name for name in self.modules if "._" not in "." + name]
        return named or [name for name in public if name not in self.extensions or len(public) == 1]

    def should_hold(self, name):
        # type: (str) -> bool
        """Return whether a module that was not found belongs to this wheel, and not to another distribution."""
        paths = list(self.sources) + list(self.extensions.values())
        own = set(map(module_name, paths)) | {os.path.dirname(path).replace("/", ".") for path in paths}
        if any((name + ".").startswith(package + ".") for package in own):
            return True
        flat = name.lower().replace(".", "_") + "_"
        stems = [self.project] + [module.lower() for module in self.main]
        return flat == self.project + "_" or any(flat.startswith("_" + stem + "_") for stem in stems)


class LastSought(object):
    """Python 2's ImportError names only the end of the missing module's name, so this notes the whole."""

    name = ""

    def find_module(self, name, path=None):
        # type: (str, object) -> None
        LastSought.name = name


def missing_distribution(error):
    # type: (BaseException | None) -> str
    """Return the module for want of which the import stopped, unless it is part of a package that is installed."""
    for _ in range(20):
        if isinstance(error, ImportError) and str(error).startswith("No module named"):
            name = getattr(error, "name", LastSought.name) or ""
            if name:
                return "" if getattr(sys.modules.get(name.rpartition(".")[0]), "__file__", None) else name
        if getattr(error, "name", None):
            break
        # Packages often answer the error with one of their own, which says what to install.
        reworded = isinstance(error, ImportError) and getattr(error, "__context__", None)
        error = getattr(error, "__cause__", None) or reworded or None
    return ""


def load_library(path):
    # type: (str) -> None
    """Have the loader find every library and symbol that a file of the wheel needs."""
    import ctypes

    places = (os.path.abspath(os.path.join(folder, path)) for folder in sys.path)
    ctypes.CDLL(next((place for place in places if os.path.exists(place)), path))


def attempt(module, library, first):
    # type: (str, str, list[str]) -> dict[str, str]
    """Import `first` as far as possible, then import `module` or load `library`. Describe the failure, if any."""
    if sys.version_info[0] == 2:
        sys.meta_path.append(LastSought())
    for name in first:
        try:  # noqa: SIM105 (Python 2 has no contextlib.suppress)
            importlib.import_module(name)
        except BaseException:
            pass
    try:
        load_library(library) if library else importlib.import_module(module)
    except BaseException as error:
        summary = " ".join("".join(traceback.format_exception_only(type(error), error)).split())
        return {"error": summary, "missing": missing_distribution(error), "trace": traceback.format_exc()}
    return {}


def run_child(result_file, seconds, module, library, *first):
    # type: (str, str, str, str, str) -> None
    status = 1
    try:
        if hasattr(signal, "alarm"):
            signal.alarm(int(seconds))
        failure = attempt(module, library, list(first))
        with open(result_file, "wb") as file:
            marshal.dump(failure, file)
        status = 0
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def ending_by_fork(arguments, seconds):
    # type: (list[str], int) -> str
    """Run a child process. Return its outcome if it ended abnormally, or else an empty string."""
    child = os.fork()
    if child == 0:
        run_child(*arguments)
    status = os.waitpid(child, 0)[1]
    if not os.WIFSIGNALED(status):
        return FAILED if status else ""
    number = os.WTERMSIG(status)
    return TIMED_OUT if seconds and number == signal.SIGALRM else FAILED + " (signal %d)" % number


def ending_on_windows(arguments, seconds):
    # type: (list[str], int) -> str
    import subprocess

    try:
        status = subprocess.call([sys.executable, __file__, "--child"] + arguments, timeout=seconds or None)
    except subprocess.TimeoutExpired:
        return TIMED_OUT
    return FAILED + " (status %#x)" % status if status else ""


class Checker(object):
    def __init__(self, wheel, only_report):
        # type: (Wheel, bool) -> None
        self.wheel = wheel
        self.only_report = only_report
        self.imported = []  # type: list[str]

    def run(self):
        # type: () -> bool
        """Print each module's outcome, and return whether all passed."""
        wheel, failures = self.wheel, []
        for module in wheel.modules:
            if module in wheel.extensions or not self.only_report:
                failure = self._try(module)
                if failure.get("ending") == TIMED_OUT:
                    self._print(module, TIMED_OUT)
                    return False  # the others would most likely hang in the same package
                if failure:
                    failures.append((module, failure))
                else:
                    self.imported.append(module)
                    self._print(module, OK)
        outcomes = [self._judge(module, failure) for module, failure in failures]
        for name, path in sorted(wheel.libraries.items()):
            # Only reported, since the package may prepare for loading it in ways that cannot be seen here.
            failure = self._try(library=path) and self._try(library=path, first=wheel.main)
            reason = failure.get("error") or failure.get("ending")
            self._print(name, "%s (%s)" % ((UNLOADABLE, reason) if failure else (OK, "loaded as a plain library")))
        return not any(outcome.startswith(FAILED) for outcome in outcomes)

    def _judge(self, module, failure):
        # type: (str, dict[str, str]) -> str
        """Print and return the outcome of a module that did not import alone."""
        wheel, outcome = self.wheel, ""
        if "error" in failure and module not in wheel.main:
            first = self._prerequisites(module, failure)
            if first and not self._try(module, first=first):
                outcome = "%s (after %s)" % (OK, ", ".join(first[:3] + ["..."] * (len(first) > 3)))
            elif failure["missing"] and not wheel.should_hold(failure["missing"]):
                # The import may have stopped in a parent package, before the shared object was loaded.
                unloadable = module in wheel.extensions and self._try(library=wheel.extensions[module], first=first)
                outcome = "" if unloadable else "%s %s" % (NEEDS, failure["missing"])
                failure = unloadable or failure
        if not outcome:
            sys.stdout.write(failure.get("trace", ""))
            outcome = failure.get("ending") or "%s (%s)" % (FAILED, failure["error"])
        self._print(module, outcome)
        return outcome

    def _prerequisites(self, module, failure):
        # type: (str, dict[str, str]) -> list[str]
        """Return what a user may have imported before: the main package, and the siblings that it may depend on."""
        first = list(self.wheel.main)
        # A sibling that happens to load the same library must not hide that this module cannot find it.
        if not (failure["missing"] or LOADER_ERROR.search(failure["error"])):
            trace = failure["trace"].replace("\\", "/")
            in_a_cycle = sorted(name for path, name in self.wheel.sources.items() if "/" + path + '"' in trace)
            first += in_a_cycle + self.imported
        return [name for n, name in enumerate(first) if name not in first[:n] and name != module]

    def _try(self, module="", library="", first=None):
        # type: (str, str, list[str] | None) -> dict[str, str]
        # Not tempfile: the libraries that it loads would be there for the wheel's modules to find.
        result_file = os.path.join(os.environ.get("TEMP", "/tmp"), "import-check-%d" % os.getpid())
        seconds = REPORT_SECONDS if self.only_report else 0
        run = ending_on_windows if os.name == "nt" else ending_by_fork
        ending = run([result_file, str(seconds), module, library] + (first or []), seconds)
        failure = {}  # type: dict[str, str]
        if os.path.exists(result_file):
            with open(result_file, "rb") as file:
                failure = {} if ending else marshal.load(file)
            os.unlink(result_file)
        return {"ending": ending} if ending else failure

    def _print(self, module, outcome):
        # type: (str, str) -> None
        print("import %s: %s" % (module, outcome))
        sys.stdout.flush()


def main(arguments):
    # type: (list[str]) -> int
    del sys.path[0]
    if arguments[:1] == ["--child"]:
        run_child(*arguments[1:])
    only_report = "--report" in arguments
    wheels = [Wheel(filename) for filename in arguments if not filename.startswith("--")]
    if "--wait" in arguments:
        if not sys.stdin.readline():
            return 0
        sys.path_importer_cache.clear()
    if only_report and any(wheel.extensions or wheel.libraries for wheel in wheels):
        print(REPORT_HEADING)
    elif not only_report and not any(wheel.modules for wheel in wheels):
        print("The wheel installs, and holds no module to import.")
    sys.stdout.flush()
    passed = [Checker(wheel, only_report).run() for wheel in wheels]
    return 0 if only_report or all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
