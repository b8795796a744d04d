"""A worker in this process, which takes a site's builds through the real pipeline on a scripted sandbox."""

from support.scripted import Pipeline
from wheelyard.workers.daemon.attempt import Attempt


class ScriptedWorker:
    def __init__(self, site, index, **settings):
        self._site = site
        self.pipeline = Pipeline(site.folder, index, download_tries=1, **settings)
        self.pipeline.sandbox.binary = None

    def run(self, claim=None):
        """Run the claimed build, or the next in the queue, and return the Build."""
        claim = claim or self._site.claim()
        Attempt(claim, self.pipeline.resources).run()
        build = self._site.build(claim.build.id)
        assert build["status"] == "succeeded", build["error"]
        return build
