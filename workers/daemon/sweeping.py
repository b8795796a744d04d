"""Clears away what dead workers and killed commands left."""

from functools import cache

from wheelyard.service.builds.claims import running_owners
from wheelyard.service.context import Service
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import owner_of, remove_each, remove_killed_commands


def remove_leftovers(service: Service, resources: WorkerResources) -> None:
    """Remove the containers and work folders of attempts and commands that no longer run."""

    # Queried after each listing, so that an attempt which starts meanwhile is never taken for dead.
    running = cache(lambda: running_owners(service))

    def is_orphan(owner: str) -> bool:
        return owner.startswith("build-") and owner not in running()

    resources.sandbox.remove_orphans(is_orphan)
    folders = list((service.settings.data / "work").glob("*"))
    running.cache_clear()
    remove_each(folder for folder in folders if is_orphan(owner_of(folder)))
    remove_killed_commands(resources)
