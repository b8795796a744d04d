"""Notices a fork's commit however it was asked for, before a credential is used for what its files name."""

from dataclasses import replace

from wheelyard.core.addresses import Address
from wheelyard.core.channels import RefKind, pull_ref
from wheelyard.core.errors import SkippedError
from wheelyard.service.builds.claims import Claim
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.daemon.wanted_commit import WantedCommit
from wheelyard.workers.sources.fetching import Fetched, Sources
from wheelyard.workers.sources.mirror import GitMirror, Revision


class TrustChangedError(SkippedError):
    """The build's `from_fork` has changed, so it must start again with other grants."""

    def __init__(self, commit: str, from_fork: bool) -> None:
        where = "no branch or tag of the project, so it may be a fork's" if from_fork else "a branch or a tag now"
        super().__init__("trust-changed", f"The commit {commit[:12]} is on {where}.", "Retry the build.")


class CheckedCommit(WantedCommit):
    """A forge serves its forks' commits by their hash and under its pull refs, as if they were the project's."""

    def pin(self, sources: Sources, address: Address, ref: str | None, *, as_it_stands: bool) -> Fetched:
        build = self._claim.build
        with sources.checking_revisions(self._check):
            fetched = super().pin(sources, address, ref, as_it_stands=as_it_stands)
        if build.pull_request is None:
            return fetched
        return replace(
            fetched,
            ref=pull_ref(self._claim.project.name, build.pull_request),
            # A forge moves its pull ref some time after it has sent the event.
            findings=tuple(each for each in fetched.findings if each.code != "commit-not-on-ref"),
            # So that the retry of an earlier commit never replaces a later one's wheels.
            moved_on_at=build.created_at,
        )

    def _check(self, mirror: GitMirror, revision: Revision) -> None:
        build = self._claim.build
        if (build.pull_request and build.from_fork) or (build.ref is None and build.wanted_commit is None):
            return
        from_fork = revision.ref.kind is RefKind.COMMIT and not mirror.is_on_branch_or_tag(revision.commit)
        # It also changes back, so that the retry of a commit that has since been tagged makes a proper release.
        if from_fork != build.from_fork:
            retry_database(lambda: _mark(self._claim, from_fork), self._patience)
            raise TrustChangedError(revision.commit, from_fork)


def _mark(claim: Claim, from_fork: bool) -> None:
    with claim.writing() as (_, build):
        build.from_fork = from_fork
    claim.build.from_fork = from_fork
