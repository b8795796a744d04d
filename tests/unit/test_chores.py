import threading

from support.commands import wait_for
from wheelyard.service.chores.running import Chore, repeating


def test_a_chore_that_fails_or_hangs_stops_no_other_and_is_logged_once(caplog):
    failures, runs, released = [], [], threading.Event()

    def fail(service):
        failures.append(service)
        raise OSError("the disk is gone")

    def hang(service):
        released.wait()

    with repeating("the service", [Chore(fail, 0.001), Chore(hang, 0.001), Chore(runs.append, 0.001)]):
        wait_for(lambda: len(failures) > 3 and len(runs) > 3)
    released.set()

    assert set(runs) == {"the service"}
    assert caplog.messages == ["The chore fail failed, and will be tried again. OSError: the disk is gone"]
    wait_for(lambda: not {"fail", "hang", "append"} & {thread.name for thread in threading.enumerate()})
