"""The three ways in which a job reaches the outside: not at all, through the download proxy, or directly."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import write_atomically
from wheelyard.images.layers import Image, LayerRole
from wheelyard.workers.builder.download_watch import DownloadWatch
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.downloads.errors import DownloadError, how_to_allow
from wheelyard.workers.downloads.git_activity import TRACE_VARIABLES, GitActivity
from wheelyard.workers.downloads.proxy import Proxy
from wheelyard.workers.inside.proxy import ADDRESS, GIT_TEMPLATE
from wheelyard.workers.lock.model import Recorded
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.paths import CERTIFICATES, NETWORK
from wheelyard.workers.sandbox.interface import Mount

# The mounts and the variables that a job gets.
Connection = tuple[list[Mount], dict[str, str]]

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_WHEN_RECORDING = {
    "GIT_TEMPLATE_DIR": str(GIT_TEMPLATE),
    **TRACE_VARIABLES,
    # Through a proxy, cargo's own git client leaves the port out of its requests.
    "CARGO_NET_GIT_FETCH_WITH_CLI": "true",
    "PIP_NO_INDEX": "0",
    # The worker does the retrying, and a tool has to wait for that.
    "PIP_DEFAULT_TIMEOUT": "3600",
    "PIP_RETRIES": "0",
    "CARGO_HTTP_TIMEOUT": "3600",
    "UV_HTTP_TIMEOUT": "3600",
}
_MOST_HOSTS_OFFERED = 10


class NetworkFaultError(BuildFailedError):
    """A build that may use the network failed to reach it."""


class JobNetwork:
    """No way out. Only locks without the proxy's layer are built like this."""

    nginx: str | None = None

    def __init__(self, context: BuildContext) -> None:
        self.watch = DownloadWatch()
        self._context = context

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        yield [], {}

    def explain(self, error: BuildFailedError) -> BuildFailedError:
        """Return the job's error, or a more exact one if a download made it fail."""
        if (host := self.watch.failed_host()) is None:
            return error
        return BuildFailedError(
            "needs-network",
            f"{error.message} It tried to reach {host} directly, and a build has no network.",
            "Only HTTP and HTTPS can be recorded, from tools that honour https_proxy. Use an https address, "
            "or name the file under [[downloads]] in the recipe, or have an admin set network = true.",
        )

    def recorded(self, output: Path) -> tuple[Recorded, ...]:
        return ()

    def has_failed_download(self) -> bool:
        return False


class _Direct(JobNetwork):
    @contextmanager
    def connected(self) -> Iterator[Connection]:
        context, folder = self._context, self._context.folders.new("network")
        trusted = context.resources.downloader.trust.get_ca_certs(True)
        write_atomically(folder / Path(CERTIFICATES).name, "".join(map(ssl.DER_cert_to_PEM_cert, trusted)))
        env = dict.fromkeys(_CERTIFICATE_VARIABLES, CERTIFICATES) | {"PIP_NO_INDEX": "0"}
        addresses = {name: os.environ.get(name) for name in (*_PROXY_VARIABLES, "no_proxy", "NO_PROXY")}
        for name, value in (addresses | {"PIP_INDEX_URL": context.settings.python_index}).items():
            if value and ("@" in value or hide_credentials(value) != value):
                context.progress.say(f"{name} holds credentials, so the build does not get it")
            elif value:
                env[name] = value
        yield [Mount(folder, NETWORK)], env

    def explain(self, error: BuildFailedError) -> BuildFailedError:
        if (host := self.watch.failed_host()) is None:
            return error
        return NetworkFaultError(
            "network-failed",
            f"{error.message} It could not download from {host}.",
            "Retry later. With `download-hosts` in place of network = true, each download is retried and kept.",
        )


class _Proxied(JobNetwork):
    def __init__(self, context: BuildContext, planned: PlannedSource, nginx: str) -> None:
        super().__init__(context)
        self.nginx = nginx
        self._plan = planned.plan
        self._proxy = Proxy(context, planned.downloads)

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        env = dict.fromkeys((*_CERTIFICATE_VARIABLES, "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS"), CERTIFICATES)
        env |= dict.fromkeys(_PROXY_VARIABLES, "http://{}:{}".format(*ADDRESS)) | {"no_proxy": "", "NO_PROXY": ""}
        with self._proxy.serving() as folder:
            yield [Mount(folder, NETWORK)], env | (_WHEN_RECORDING if self._plan.records_downloads else {})

    def explain(self, error: BuildFailedError) -> BuildFailedError:
        """A job that failed in the compiler has most likely done without what it was refused."""
        if not (reasons := self._proxy.reasons_for_failing()):
            return super().explain(error)
        hosts = list(dict.fromkeys(host for each in reasons for host in each.hosts_to_allow))[:_MOST_HOSTS_OFFERED]
        self._context.failure.hosts_to_allow = hosts
        if self.watch.has_compiler_error():
            return error
        # Where a project lists mirrors, the failure of an allowed one says more than the refusal of the others.
        first = next((each for each in reasons if not each.hosts_to_allow), reasons[0])
        more = f" {len(reasons) - 1} more got no file; the findings name them." if len(reasons) > 1 else ""
        hints = dict.fromkeys([*[first.hint] * (not first.hosts_to_allow), *[how_to_allow(hosts)] * bool(hosts)])
        return DownloadError(
            first.code, f"{error.message} {first.message}{more}", " ".join(hints), hosts_to_allow=hosts
        )

    def recorded(self, output: Path) -> tuple[Recorded, ...]:
        return self._proxy.recorded(GitActivity.read(output))

    def has_failed_download(self) -> bool:
        return self._proxy.has_failed_download()


def job_network(context: BuildContext, image: Image, planned: PlannedSource) -> JobNetwork:
    if planned.plan.network:
        return _Direct(context)
    layer = image.find(LayerRole.PROXY)
    return _Proxied(context, planned, f"{layer.prefix}/sbin/nginx") if layer else JobNetwork(context)
