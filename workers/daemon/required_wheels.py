"""Gives a build the wheels of other projects that its recipe's `own-wheels` asks for."""

from functools import partial

from wheelyard.core.channels import RELEASE
from wheelyard.core.platforms import NATIVE
from wheelyard.core.targets import Target
from wheelyard.recipes.own_wheels import channel_of
from wheelyard.recipes.plans import Plan
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.required_builds import wait_for_project
from wheelyard.service.catalogue.own_wheels import owner_of_name, usable_variants
from wheelyard.service.database.tables import ProjectRow
from wheelyard.storage.download_records import mark_used
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.daemon.host import HandedOnError
from wheelyard.workers.daemon.own_wheels import OwnWheels
from wheelyard.workers.sources.at_hand import WheelsAtHand
from wheelyard.workers.sources.index import IndexFile


def wheels_for(claim: Claim, plan: Plan, target: Target) -> WheelsAtHand:
    required = _RequiredWheels(claim, plan, target)
    return WheelsAtHand(owned=required.files, explain=required.explain)


class _RequiredWheels:
    def __init__(self, claim: Claim, plan: Plan, target: Target) -> None:
        self._claim = claim
        self._target = target
        self._named = plan.own_wheels
        self._channel_of = partial(channel_of, plan.own_wheels)
        self._wheels = OwnWheels(claim.service, target, channel_of=self._channel_of)
        self._known: dict[str, list[IndexFile] | None] = {}

    def files(self, name: str) -> list[IndexFile] | None:
        if name not in self._known:
            if other := retry_database(
                lambda: self._build_to_wait_for(name), self._claim.service.settings.lease_seconds
            ):
                raise HandedOnError(f"Build {other} is making {name}, which this build requires")
            # A name in the recipe's table is private, even if no project has published it yet.
            files = self._wheels(name)
            self._known[name] = [] if files is None and name in self._named else files
            if self._channel_of(name) != RELEASE:  # a branch's wheel may expire while this build runs
                for file in files or ():
                    mark_used(self._claim.service.artifacts.storage, str(file.sha256))
        return self._known[name]

    def explain(self, name: str) -> tuple[str, str]:
        owner, channel, target = self._owner_of(name), self._channel_of(name), self._target
        if owner and owner.removed_at:
            hint = "Its project has been removed. Publish it from another, or have an admin free the name."
            return f"{name} is a reserved name", hint
        project = f"the project {owner.name!r}" if owner else f"the project that makes {name}"
        what = "a release" if channel == RELEASE else f"the branch {channel.partition('/')[2]}"
        # A build requirement runs natively, and one of the test on the target.
        where = " and on ".join(dict.fromkeys([NATIVE.title, target.spec.title]))
        return (
            f"{name} comes only from this service's channel {channel}",
            f"Build {what} of {project} for Python {target.python} on {where}, then retry. Or correct the requirement.",
        )

    def _owner_of(self, name: str) -> ProjectRow | None:
        with self._claim.service.db.reading() as session:
            return owner_of_name(session, name)

    def _build_to_wait_for(self, name: str) -> int | None:
        if (owner := self._owner_of(name)) is None:
            return None
        return wait_for_project(self._claim, owner.id, self._channel_of(name), list(usable_variants(self._target)))
