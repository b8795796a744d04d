"""The context in which a wheelhouse is planned and tested."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from wheelyard.core.damage import watching_for_damage
from wheelyard.core.progress import Progress
from wheelyard.core.usage import running_build
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import work_folder
from wheelyard.workers.sandbox.machine import Share
from wheelyard.workers.sources.at_hand import NONE_AT_HAND, WheelsAtHand


@contextmanager
def wheelhouse_context(
    resources: WorkerResources,
    owner: str,
    progress: Progress,
    share: Share | None = None,
    at_hand: WheelsAtHand = NONE_AT_HAND,
) -> Iterator[BuildContext]:
    """Unlike a build's, it has no time limit: the command holds it while all the builds run."""
    settings = resources.settings
    with (
        progress.as_current(),
        watching_for_damage(progress.say),
        running_build(settings.data, settings.cache),
        work_folder(settings.data, owner) as root,
    ):
        context = replace(BuildContext.create(resources, root, owner, progress, share=share), at_hand=at_hand)
        with context.cleanups:
            yield context
