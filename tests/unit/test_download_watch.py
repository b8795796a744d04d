import pytest

from wheelyard.workers.builder.download_watch import DownloadWatch


@pytest.mark.parametrize(
    ("log", "host"),
    [
        ("fatal: unable to access 'https://a.test/x.git/': Could not resolve host: a.test", "a.test"),
        ("see https://docs.test\nwget: unable to resolve host address 'b.test'\nsee https://help.test", "b.test"),
        (
            "Fetching https://user:secret@c.test/x\n<urlopen error [Errno -3] Temporary failure in name resolution>",
            "c.test",
        ),
        ("HTTPSConnectionPool(host='d.test', port=443): Read timed out.", "d.test"),
        ("Could not resolve host: a.test\nmodule.c:1:2: fatal error: x.h: No such file", None),
        ("see https://docs.test\nmodule.c:1: error: expected ';'", None),
    ],
)
def test_a_failed_download_names_its_host(log, host):
    watch = DownloadWatch()
    for line in log.split("\n"):
        watch(line)
    assert watch.failed_host() == host
