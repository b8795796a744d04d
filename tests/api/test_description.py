import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from support.projects import make_wheel
from support.service import Site, listening
from support.stack import TOKEN


def test_every_request_and_answer_has_an_example_that_fits_its_schema(site):
    document = site.anonymous.get("/openapi.json").json()
    used = set(re.findall(r"schemas/(\w+)", str(document["paths"])))
    used = {name for name in used if "enum" not in document["components"]["schemas"][name]}
    assert {"BuildRequest", "Build", "ProblemDocument"} <= used
    for name in used:
        [example] = document["components"]["schemas"][name]["examples"]
        jsonschema_rs.validate({"$ref": f"#/components/schemas/{name}", "components": document["components"]}, example)


def test_the_reference_page_shows_every_route_and_loads_nothing_from_elsewhere(site):
    page = site.anonymous.get("/docs").text
    assert all(f"<code>{path}</code>" in page for path in site.anonymous.get("/openapi.json").json()["paths"])
    assert not re.search(r'(src|href)="(https?:)?//', page)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phases", "examples"),
    [("examples,fuzzing", 10), pytest.param("examples,coverage,fuzzing", 25, marks=pytest.mark.long)],
)
def test_schemathesis_finds_no_server_error(tmp_path, phases, examples):
    # Every git URL that schemathesis generates is rewritten to a path that does not exist, and no worker runs.
    site = Site(tmp_path, git_mirrors={"": f"{tmp_path}/nowhere/"})
    site.add_project()
    site.publish(make_wheel(tmp_path, "demo", "1.0"))
    site.queue(python=["3.9", "3.10"])
    for _ in range(2):
        site.claim().finish(None)
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "demo"\n"path.build_id" = 1\n"path.wheel_id" = 1\n'
    )
    with listening(site) as url:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{url}/openapi.json",
            "--seed=20",
            f"--max-examples={examples}",
        ]
        command += [
            "--checks=not_a_server_error,response_schema_conformance",
            f"--phases={phases}",
            "--no-color",
            "--suppress-health-check=too_slow",
        ]
        # The event stream of a running build would never end, so schemathesis.toml pins a build that has ended.
        command += [f"--header=Authorization: Bearer {TOKEN}", "--generation-database=none", "--request-timeout=20"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    assert int(re.search(r"(\d+) generated", result.stdout)[1]) > 20 * examples
