import pytest

from support.download_servers import DownloadServer
from support.projects import scripted_project

pytestmark = [pytest.mark.sandbox, pytest.mark.long]


def test_a_wheel_is_not_reused_once_the_project_has_taken_new_content(wheelyard, tmp_path):
    with DownloadServer(tmp_path / "files", tls=None) as server:
        address = server.add("a.txt", "first")
        script = f"import urllib.request; files['a'] = urllib.request.urlopen({address!r}).read()"
        arguments = (scripted_project(tmp_path / "app", script), "--allow-host", server.host)
        assert "downloads 1 recorded; 5 B" in wheelyard.run("build", *arguments).stdout
        server.add("a.txt", "second")
        assert wheelyard.build(*arguments, "--python", "3.13", "--refresh").member("a") == b"second"
    later = wheelyard.build(*arguments)
    assert later.member("a") == b"second"
    assert wheelyard.build(*arguments).build["reused"]
