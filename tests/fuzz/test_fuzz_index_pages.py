import json

import httpx
import pytest

from support.mutation import mutate_bytes, mutate_text, mutate_tree
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import ServiceError
from wheelyard.core.progress import Progress
from wheelyard.workers.sources.index import PackageIndex

pytestmark = pytest.mark.slow

FILES = [
    {"filename": name, "url": f"https://index.invalid/{name}", "hashes": {"sha256": "a" * 64}, "requires-python": ">=3"}
    | {"yanked": "why", "core-metadata": {"sha256": "b" * 64}, "size": 1, "upload-time": "2026-01-15T09:30:00Z"}
    for name in ("demo-1.0.tar.gz", "demo-1.0-1-py3-none-any.whl")
]
PAGE = {"meta": {"api-version": "1.0"}, "name": "demo", "files": FILES, "versions": ["1.0"]}
HTML = '<meta name="pypi:repository-version" content="1.0"><base href="/files/">' + "".join(
    f'<a href="{file["url"]}#sha256={"a" * 64}" data-core-metadata="sha256=b" data-yanked>{file["filename"]}</a>'
    for file in FILES
)


def make_page(rng):
    if rng.random() < 0.5:
        return "application/vnd.pypi.simple.v1+json", json.dumps(mutate_tree(rng, PAGE)).encode()
    content = mutate_text(rng, HTML).encode(errors="replace")
    return "text/html", mutate_bytes(rng, content) if rng.random() < 0.3 else content


@pytest.mark.filterwarnings("ignore:::pypi_simple", "ignore:::bs4")
def test_any_index_page_gives_files_or_is_refused(fuzz, tmp_path):
    downloader = Downloader(tmp_path, tries=1)

    def use(page):
        answer = httpx.Response(200, headers={"Content-Type": page[0]}, content=page[1])
        downloader.client = httpx.Client(transport=httpx.MockTransport(lambda _: answer), trust_env=False)
        try:
            PackageIndex("https://me:secret@index.invalid/", downloader, Progress(print)).sdist("demo", "1.0")
        except ServiceError as error:
            return error.code

    assert fuzz(make_page, use, 150).keys() >= {"accepted", "bad-index"}
