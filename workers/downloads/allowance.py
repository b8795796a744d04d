"""Counts a build's downloads against the limits on their number and size."""

import threading

from wheelyard.core import limits
from wheelyard.workers.downloads.errors import DownloadError, shown


class Allowance:
    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._total = 0
        self._lock = threading.Lock()

    def use(self, url: str, size: int = 0) -> None:
        """Count the URL once, with the largest size that it has been given."""
        with self._lock:
            earlier = self._sizes.setdefault(url, 0)
            if size > earlier:
                self._sizes[url], self._total = size, self._total + size - earlier
        if len(self._sizes) > limits.MOST_BUILD_DOWNLOADS:
            raise DownloadError(
                "too-many-downloads",
                f"With {shown(url)}, the build has asked for over {limits.MOST_BUILD_DOWNLOADS:,} addresses.",
                "Have it download one archive in place of many files.",
                stops_build=True,
            )
        if self._total > limits.LARGEST_BUILD_DOWNLOADS:
            raise DownloadError(
                "download-too-large",
                f"With {shown(url)}, the build's downloads are larger than {limits.LARGEST_BUILD_DOWNLOADS >> 30} GiB.",
                "Turn off the part of the build that needs it, such as test data.",
                stops_build=True,
            )
