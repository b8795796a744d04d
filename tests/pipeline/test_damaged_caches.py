"""What a build finds damaged is named and made again, and the project is never blamed for it."""

import pytest

from support.damage import DAMAGES
from support.scripted import Ending
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import sha256_of


def delivered(pipeline):
    [wheel] = pipeline.host.deliveries[-1].wheels
    return wheel, pipeline.resources.artifacts.own_path(wheel.sha256)


def damage_named(result):
    assert result.error is None
    return " ".join(each["message"] for each in result.facts.get("findings", []) if each["code"] == "store-damaged")


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_wheel_is_built_again(pipeline, damage):
    pipeline.run()
    wheel, path = delivered(pipeline)
    DAMAGES[damage](path)
    result = pipeline.run()
    assert wheel.filename in damage_named(result)
    assert not result.facts.get("reused")
    wheel, path = delivered(pipeline)
    assert sha256_of(path) == wheel.sha256
    assert pipeline.run().facts["reused"]


def test_a_wheel_that_is_damaged_during_its_test_is_built_again(pipeline):
    def damage_and_fail(ran):
        del pipeline.sandbox._test
        for path in pipeline.resources.settings.data.glob("artifacts/*/*"):
            DAMAGES["disguised"](path)
        raise BuildFailedError("test-failed", "The wheel does not install.", "See the log.")

    pipeline.sandbox._test = damage_and_fail
    assert "was damaged" in damage_named(pipeline.run())
    assert len(pipeline.sandbox.ran("build")) == 2
    assert [delivery.rejection for delivery in pipeline.host.deliveries] == [None]


def test_a_failure_is_the_projects_when_nothing_is_damaged(pipeline):
    pipeline.sandbox.endings["build"] = [Ending(1)]
    assert pipeline.run().error.code == "build-failed"
    assert len(pipeline.sandbox.ran("build")) == 1
