"""Files from the Debian mirror that this machine's apt uses."""

from support.commands import run
from wheelyard.core.downloads import Downloader
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings


def debian_mirror():
    listed = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next(url for url in (each.rstrip("/") for each in listed) if url.endswith("/debian"))


def debian_source(name, sha256):
    """Return the cached copy of a source archive, such as z/zlib/zlib_1.0.orig.tar.gz."""
    settings = Settings()
    downloader = Downloader(settings.cache / "downloads", tries=settings.download_tries, ca_bundle=settings.ca_bundle)
    with downloader.client:
        downloader.fetch(f"{debian_mirror()}/pool/main/{name}", sha256, Progress(lambda _: None))
    return downloader.store.path(sha256)
