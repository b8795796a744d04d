"""Real sdists that download while they build, with no change to their source.

The tests reach only package registries. What a project takes from elsewhere comes from a mirror that the test starts,
which holds the same release as Debian's source package has it. None of these projects pins a hash.
"""

import pytest
from pip._internal.models.index import PyPI

from support.commands import run
from support.debian import debian_source
from support.download_servers import DownloadServer
from support.projects import asserting, commit, git, write
from support.real import CHECKS

pytestmark = [pytest.mark.sandbox, pytest.mark.long, pytest.mark.timeout(3600)]

CLASSIFIES = """
import fasttext
with open('train.txt', 'w') as file:
    file.write('__label__fruit apple pear\\n__label__tool saw hammer\\n' * 200)
model = fasttext.train_supervised('train.txt', thread=1, epoch=20, verbose=0)
assert model.test('train.txt') == (400, 1.0, 1.0)
"""

SENDS_ENCRYPTED = """
import zmq
assert zmq.zmq_version() == '4.3.5'
server, client = (zmq.Context.instance().socket(zmq.PAIR) for _ in range(2))
client.curve_serverkey, server.curve_secretkey = zmq.curve_keypair()
client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
server.curve_server, server.rcvtimeo = True, 60_000
client.connect('tcp://127.0.0.1:%d' % server.bind_to_random_port('tcp://127.0.0.1'))
client.send(b'hello')
assert server.recv() == b'hello'
"""


def build_and_verify(wheelyard, release, recipe, *hosts, mirrors=""):
    # Each project is compiled twice, and the optimiser would take most of that time.
    write(wheelyard.folder, {"r.toml": f'cflags = ["-O0", "-g0"]\n{recipe}'})
    options = ["--recipe", "r.toml", "--verify", *(f"--allow-host={host}" for host in hosts)]
    outcome = wheelyard.build(f"pypi:{release}", *options, download_mirrors=mirrors)
    assert outcome.code == 0, outcome.log
    assert outcome.steps["test"] == "succeeded"
    assert (outcome.build["hermetic"], outcome.build["verdict"]) == (True, "reproducible"), outcome.log
    return {each["url"]: each for each in outcome.build["downloads"]}


def test_a_project_that_may_not_download_is_offered_its_host(wheelyard):
    outcome = wheelyard.build("pypi:kaldi-native-fbank==1.22.3")
    assert (outcome.code, outcome.error["code"]) == (1, "needs-network")
    assert "https://github.com/pybind/pybind11/archive/" in outcome.error["message"]
    assert outcome.build["diagnosis"]["recipe"] == 'download-hosts = ["github.com", "hf-mirror.com"]\n'


def test_fasttext_runs_pip_from_its_setup_script(wheelyard):
    """No mirror: pip asks the real hosts, and gets their bytes."""
    # Its code leaves out a header that GCC 13 no longer includes for it.
    recipe = f'gcc = 12\nrequires = ["pip"]\n{asserting(CLASSIFIES)}'
    downloads = build_and_verify(wheelyard, "fasttext==0.9.2", recipe, PyPI.netloc, PyPI.file_storage_domain)
    assert f"{PyPI.simple_url}/pybind11/" in downloads
    assert any("/pybind11-" in url and url.endswith(".whl") for url in downloads)


def test_sentencepiece_clones_its_library(wheelyard, tmp_path):
    """The mirror's repository is made here, so its commits are not upstream's.

    Its files are Debian's archive of the library, which is older than the release, with the upstream commits that
    Debian carries as numbered patches.
    """
    for name, sha256 in {
        "0.1.97.orig.tar.gz": "56430381f45dc6debfd2e0cbde4f039f9499c49ca825af184b0cbf318c17a18f",
        "0.1.97-3.debian.tar.xz": "6aaa1a376752f204107e4fcb816115c4eb401dfc9ce50aa6b245e9b2ee5a63ee",
    }.items():
        run(
            "tar", "xf", debian_source(f"s/sentencepiece/sentencepiece_{name}", sha256), "--no-same-owner", cwd=tmp_path
        )
    commit(library := tmp_path / "sentencepiece-0.1.97")
    for patch in sorted(tmp_path.glob("debian/patches/0*.patch")):
        git(library, "apply", patch)
    tagged = commit(library)
    git(library, "tag", "v0.1.97")
    with DownloadServer(tmp_path / "mirror", tls=None) as mirror:
        mirror.add_repository(library, "google/sentencepiece.git")
        recipe, mirrors = asserting(CHECKS["sentencepiece==0.2.1"]), f"https://github.com/={mirror.url}/"
        downloads = build_and_verify(wheelyard, "sentencepiece==0.1.97", recipe, "github.com", mirrors=mirrors)
    assert {url: each["commit"] for url, each in downloads.items()} == {
        "https://github.com/google/sentencepiece.git": tagged
    }


def test_pyzmq_fetches_two_archives_with_cmake(wheelyard, tmp_path):
    """Debian has the archives of the two releases' git tags, which are not the bytes at these addresses."""
    archives = {
        "download.libsodium.org/libsodium/releases/libsodium-1.0.22-stable.tar.gz": (
            "libs/libsodium/libsodium_1.0.22.orig.tar.gz",
            "5838bb0c3da6148c24ebe531d1ed1297de9a87aea77d426bcd99f289e681631c",
        ),
        "github.com/zeromq/libzmq/releases/download/v4.3.5/zeromq-4.3.5.tar.gz": (
            "z/zeromq3/zeromq3_4.3.5.orig.tar.gz",
            "6c972d1e6a91a0ecd79c3236f04cf0126f2f4dfbbad407d72b4606a7ba93f9c6",
        ),
    }
    hosts = [address.partition("/")[0] for address in archives]
    with DownloadServer(tmp_path / "mirror", tls=None) as mirror:
        for address, source in archives.items():
            mirror.add(address, debian_source(*source).read_bytes())
        mirrors = ",".join(f"https://{host}/={mirror.url}/{host}/" for host in hosts)
        downloads = build_and_verify(wheelyard, "pyzmq==27.3.0", asserting(SENDS_ENCRYPTED), *hosts, mirrors=mirrors)
    assert {url: each["sha256"] for url, each in downloads.items()} == {
        f"https://{address}": sha256 for address, (_, sha256) in archives.items()
    }
