"""git for a fork's build. The fork chooses its submodules' and requirements' URLs, so those get no login."""

from collections.abc import Sequence
from pathlib import Path

from wheelyard.core.addresses import hide_credentials, local_path_of
from wheelyard.core.git import GitError, git
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport
from wheelyard.workers.sources.lfs.endpoints import default_endpoint, web_url_of


class SourceOnlyTransport(Transport):
    """Signs in only to the project's own repository. Others get neither its credential nor this machine's."""

    @property
    def _own_urls(self) -> set[str]:
        source = self.source or ""
        local = local_path_of(source)
        return {source, super().rewritten(source), *([str(local.resolve())] if local else [])}

    def rewritten(self, url: str) -> str:
        return super().rewritten(url) if url in self._own_urls else hide_credentials(super().rewritten(url))

    def run(
        self,
        repository: Path,
        command: Sequence[str],
        url: str,
        refs: Sequence[str],
        *,
        progress: Progress,
        follow_redirects: bool = True,
        timeout: float | None = None,
    ) -> str:
        if url in self._own_urls:
            return super().run(
                repository, command, url, refs, progress=progress, follow_redirects=follow_redirects, timeout=timeout
            )
        # Without HOME there is no .netrc. ssh would find this machine's keys all the same, so it is left out.
        env = {"HOME": "/dev/null", "SSH_ASKPASS": "", "GIT_ALLOW_PROTOCOL": "http:https:git"}
        if self.settings.ca_bundle:
            env["GIT_SSL_CAINFO"] = str(self.settings.ca_bundle)
        config = {} if follow_redirects else {"http.followRedirects": "false"}
        arguments = [f"--git-dir={repository}", *command, "--", url, *refs]
        try:
            return git(Path("/"), *arguments, progress=progress, config=config, env=env, timeout=timeout)
        except GitError as error:
            if "not allowed" in error.reason or "could not read Username" in error.reason:
                raise GitError(command[0], "Permission denied. A fork's build reads only public web URLs.") from None
            raise

    def token_origin(self, url: str) -> str | None:
        """A public submodule that is named by its ssh URL is tried over https, where `run` sends no token."""
        return "/".join(web_url_of(url).split("/")[:3]) if web_url_of(url) != url else None

    def login_for(self, url: str, progress: Progress) -> bytes | None:
        own = {default_endpoint(each) for each in self._own_urls}
        is_own = url.rstrip("/").removesuffix("/objects/batch") in own
        return super().login_for(url, progress) if is_own else None

    def run_over_ssh(
        self, url: str, destination: str, port: str | None, command: Sequence[str], progress: Progress
    ) -> str:
        if url not in self._own_urls:
            raise GitError("ssh", "A fork's build gets no ssh key.")
        return super().run_over_ssh(url, destination, port, command, progress)
