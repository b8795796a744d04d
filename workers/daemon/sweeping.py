"""Clears away what dead workers and killed commands left."""

from functools import cache

from wheelyard.service.builds.claims import running_owners
from wheelyard.service.context import Service
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import ATTEMPT, owner_of, remove_each, remove_killed_commands, stop_killed
from wheelyard.workers.sandbox.machine import disk_trouble


def remove_leftovers(service: Service, resources: WorkerResources) -> None:
    """Remove the containers and work folders of attempts and commands that no longer run."""
    free_a_full_disk(resources)
    # Queried after each listing, so that an attempt which starts meanwhile is never taken for dead.
    running = cache(lambda: running_owners(service))

    def is_orphan(owner: str) -> bool:
        return owner.startswith(ATTEMPT) and owner not in running()

    resources.sandbox.remove_orphans(is_orphan)
    folders = list((service.settings.data / "work").glob("*"))
    running.cache_clear()
    remove_each(folder for folder in folders if is_orphan(owner_of(folder)))
    remove_killed_commands(resources)


def free_a_full_disk(resources: WorkerResources) -> None:
    """Remove what killed workers left, without asking the database. On a full disk, SQLite cannot end their leases."""
    if resources.settings.database_url is None and disk_trouble(resources.settings):
        remove_each(stop_killed(resources, ATTEMPT))
