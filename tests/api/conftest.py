import pytest

from support.service import Site


@pytest.fixture
def site(tmp_path):
    running = Site(tmp_path)
    running.add_project()
    yield running
    running.service.db.engine.dispose()
