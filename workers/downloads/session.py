"""What all the downloads of one build share."""

from collections.abc import Callable
from dataclasses import dataclass

from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding
from wheelyard.storage.store import ArtifactStore
from wheelyard.workers.downloads.allowance import Allowance
from wheelyard.workers.downloads.listing import Listing
from wheelyard.workers.downloads.memory import DownloadMemory
from wheelyard.workers.downloads.origins import Origins
from wheelyard.workers.runtime.folders import BuildFolders


@dataclass(frozen=True, kw_only=True)
class Session:
    origins: Origins
    allowance: Allowance
    memory: DownloadMemory
    listing: Listing
    folders: BuildFolders
    store: ArtifactStore
    # Not the task's own: transfers outlive the request that began them, and are stopped when the task ends.
    progress: Progress
    report: Callable[[Finding], None]
    # Take what the servers have now, in place of what earlier builds recorded.
    refresh: bool
