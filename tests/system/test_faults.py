"""One fault at a time, against real workers."""

import json
import os
import signal
import uuid
from contextlib import closing
from pathlib import Path

import docker
import pytest

from support import engine
from support.commands import wait_for
from support.disks import fill, small_disk_at
from support.projects import scripted_project
from support.relay import FreezingEngine
from support.stack import WAIT_FOR_RELEASE
from wheelyard.core.files import sha256_of
from wheelyard.images.archive import IMAGE_LABEL, ImageArchive
from wheelyard.images.layers import Image, Layer, LayerRole
from wheelyard.images.store import StoredLayer

pytestmark = pytest.mark.sandbox

RANDOM = "files['random'] = os.urandom(8).hex()"


def waiting_build(cluster, tmp_path, script=""):
    cluster.add_project(scripted_project(tmp_path / "app", WAIT_FOR_RELEASE + script))
    cluster.wait_for_line(build_id := cluster.queue(), "waiting to be released")
    return build_id


@pytest.mark.long
def test_a_paused_worker_that_comes_back_cannot_publish_over_the_retry(cluster, postgres, tmp_path):
    # With folders of their own, so that the first attempt's files survive and it has something to publish.
    workers = {name: {"data": tmp_path / name} for name in ("left", "right")}
    shared = {"database_url": postgres.database_for(tmp_path), "secret_key": uuid.uuid4().hex}
    cluster.start(workers, **shared, lease_seconds=4, sandbox="auto")
    build_id = waiting_build(cluster, tmp_path, RANDOM)
    paused = cluster.part_running(build_id)
    cluster.parts[paused].send_signal(signal.SIGSTOP)
    cluster.release(build_id, attempt=1)
    cluster.wait_for_line(build_id, "waiting to be released", count=2)
    cluster.release(build_id, attempt=2)
    retried, log = cluster.ended(build_id), cluster.log(build_id)

    cluster.parts[paused].send_signal(signal.SIGCONT)
    wait_for(lambda: "has lost its lease" in cluster.output(paused))
    assert cluster.build(build_id) == retried
    assert cluster.log(build_id) == log
    assert retried["attempt"] == 2
    assert [wheel["sha256"] for wheel in cluster.http.get("/api/v1/wheels").json()["wheels"]] == [
        retried["wheels"][0]["sha256"]
    ]


@pytest.mark.long
def test_a_build_runs_once_whatever_redis_does(cluster, tmp_path, quickest_sandbox):
    cluster.start({"worker": {"slots": 2}}, sandbox=quickest_sandbox, lease_seconds=4)
    wait_for(lambda: cluster.redis.pubsub_numpat())
    build_id = waiting_build(cluster, tmp_path)
    # Nothing is held for a visibility timeout to deliver again, and a wake-up that does come again starts nothing.
    assert cluster.redis.exists("unacked") == 0
    cluster.post(f"/workers/{cluster.name_of('worker')}/resume")
    cluster.kill("redis")
    cluster.add_project(scripted_project(tmp_path / "other", name="other"), "other")
    cluster.ended(cluster.queue("other"))
    cluster.release(build_id)
    assert cluster.ended(build_id)["attempt"] == 1
    assert cluster.log(build_id).count("==> build") == 1


@pytest.mark.long
def test_a_request_wakes_the_workers_through_redis(cluster, tmp_path, quickest_sandbox):
    cluster.start({"worker": {}}, sandbox=quickest_sandbox)
    wait_for(lambda: cluster.redis.pubsub_numpat())
    with closing(cluster.redis.pubsub(ignore_subscribe_messages=True)) as listener:
        listener.psubscribe("*")
        cluster.add_project(scripted_project(tmp_path / "app"))
        build_id = cluster.queue()
        assert b"wheelyard.wake" in wait_for(listener.get_message)["data"]
    cluster.ended(build_id)
    assert "No wake-up came" not in cluster.output("worker")


@pytest.mark.long
def test_a_busy_worker_with_a_long_queue_does_not_spin(cluster, tmp_path, quickest_sandbox):
    cluster.start({"worker": {}}, sandbox=quickest_sandbox)
    wait_for(lambda: cluster.redis.pubsub_numpat())
    running = waiting_build(cluster, tmp_path)
    cluster.add_project(scripted_project(tmp_path / "other", name="other"), "other")
    queued = cluster.queue("other")
    for _ in range(20):  # more wake-ups than Celery reads ahead
        cluster.post(f"/workers/{cluster.name_of('worker')}/resume")
    pid = cluster.name_of("worker").rpartition("-")[2]

    def is_asleep_on_redis():
        return "poll" in Path(f"/proc/{pid}/wchan").read_text()

    wait_for(is_asleep_on_redis)
    cluster.release(running)
    cluster.ended(queued)


@pytest.fixture
def small_disk(tmp_path):
    with small_disk_at(tmp_path / "disk", "size=120m") as folder:
        yield folder


@pytest.mark.parametrize("reserve", [pytest.param("0", marks=pytest.mark.long), "32MiB"])
@pytest.mark.long
def test_a_build_that_fills_the_disk_fails_alone_and_publishes_nothing(
    small_disk, cluster, tmp_path, quickest_sandbox, reserve
):
    cluster.start({"worker": {}}, data=small_disk, sandbox=quickest_sandbox, disk_reserve=reserve, slots=2)
    scripts = {
        "compiling": "with open('huge', 'wb') as file: file.writelines(bytes(1 << 20) for _ in range(200))",
        "packing": "files['huge'] = os.urandom(50 << 20)",
        "small": WAIT_FOR_RELEASE,
    }
    for name, script in scripts.items():
        cluster.add_project(scripted_project(tmp_path / name, script, name=name), name)
    cluster.wait_for_line(neighbour := cluster.queue("small"), "waiting to be released")
    for name in ("compiling", "packing"):
        build = cluster.ended(cluster.queue(name), "failed")
        assert build["error"]["code"] == "disk-limit"
        assert build["wheels"] == []
    wait_for(lambda: cluster.release(neighbour) or cluster.build(neighbour)["finished_at"])
    cluster.ended(neighbour)
    assert all(path.name == sha256_of(path) for path in small_disk.glob("artifacts/*/*"))
    assert [wheel["distribution"] for wheel in cluster.http.get("/api/v1/wheels").json()["wheels"]] == ["small"]
    assert cluster.wheelyard.run("check").code == 0
    assert list(small_disk.glob("work/*")) == []


@pytest.mark.long
def test_a_worker_starts_on_a_disk_that_its_killed_predecessor_has_filled(
    small_disk, cluster, tmp_path, quickest_sandbox
):
    cluster.start({"worker": {}}, data=small_disk, sandbox=quickest_sandbox, disk_reserve="8MiB", lease_seconds=3)
    build_id = waiting_build(cluster, tmp_path)
    cluster.kill("worker")
    [left] = small_disk.glob("work/*")
    fill(left / "huge")
    cluster.launch("worker")
    wait_for(lambda: not left.exists())
    wait_for(lambda: cluster.release(build_id) or cluster.build(build_id)["finished_at"])
    assert cluster.ended(build_id)["attempt"] == 2

    cluster.kill("worker")
    fill(small_disk / "foreign")
    cluster.launch("worker")
    wait_for(lambda: "The worker starts once there is space" in cluster.output("worker"))
    (small_disk / "foreign").unlink()
    cluster.ended(cluster.queue())


@pytest.mark.docker
@pytest.mark.long
def test_running_out_of_memory_is_named_and_the_worker_goes_on(cluster, tmp_path):
    cluster.start({"worker": {}}, sandbox="docker", memory_limit="200MiB")
    cluster.add_project(scripted_project(tmp_path / "a", "hoard = b'x' * (600 << 20)"))
    cluster.add_project(scripted_project(tmp_path / "b"), "modest")
    assert cluster.ended(cluster.queue(), "failed")["error"]["code"] == "out-of-memory"
    assert cluster.ended(cluster.queue("modest"))["attempt"] == 1
    engine.assert_containers_have_ended(cluster.wheelyard.data)


@pytest.mark.docker
@pytest.mark.long
def test_an_engine_that_stops_answering_gives_the_build_back(cluster, tmp_path):
    with FreezingEngine() as relay:
        cluster.wheelyard.variables["DOCKER_HOST"] = relay.url
        cluster.start({"worker": {}}, sandbox="docker", engine_timeout_seconds=4, lease_seconds=6)
        build_id = waiting_build(cluster, tmp_path)
        relay.flowing.clear()
        wait_for(lambda: "Docker does not answer" in (cluster.build(build_id)["waiting_reason"] or ""))
        assert "Docker stopped answering" in cluster.log(build_id)
        scripted_project(tmp_path / "app")
        relay.flowing.set()
        assert cluster.ended(build_id)["attempt"] > 1
        wait_for(lambda: cluster.containers() == [])


@pytest.mark.docker
@pytest.mark.long
def test_a_dead_workers_container_goes_and_another_installations_stays(cluster, stack, tmp_path):
    other = stack.wheelyard.settings["data"] = stack.wheelyard.data = tmp_path / "other"
    stack.start().add_project(scripted_project(tmp_path / "theirs", WAIT_FOR_RELEASE))
    stack.wait_for_line(stack.queue(), "waiting to be released")
    cluster.start({"doomed": {}}, sandbox="docker", lease_seconds=4, most_attempts=1)
    build_id = waiting_build(cluster, tmp_path)
    cluster.kill("doomed")
    assert len(engine.attempts_in_containers(cluster.wheelyard.data)) == 1
    cluster.launch("heir")
    assert cluster.ended(build_id, "errored")["error"]["code"] == "worker-lost"
    wait_for(lambda: cluster.containers() == [])
    assert len(engine.attempts_in_containers(other)) == 1


@pytest.mark.long
def test_a_log_that_floods_keeps_its_head_and_its_tail(cluster, tmp_path, quickest_sandbox):
    cluster.start({"worker": {}}, sandbox=quickest_sandbox, log_limit="128KiB", log_format="json")
    script = "print('\\n'.join(map('line {}'.format, range(300_000)))); sys.exit('the last words')"
    cluster.add_project(scripted_project(tmp_path / "app", script))
    build = cluster.ended(cluster.queue(), "failed")
    log = cluster.log(build["id"])
    assert all(text in log for text in ("\nline 0\n", "lines were left out", "\nline 299999\nthe last words\nerror: "))
    assert len(log) < 128 << 10
    assert build["steps"][3]["last_line"] == log.count("\n")
    wait_for(lambda: "build-failed" in cluster.output("worker"))
    last = json.loads(cluster.output("worker").splitlines()[-1])
    assert last["build"] == 1
    assert last["project"] == "demo"
    assert last["code"] == "build-failed"


def test_a_wheel_that_is_a_zip_bomb_is_refused(wheelyard, tmp_path):
    script = """
        with zipfile.ZipFile(output + "/bomb-1.0-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
            bomb.writestr("zeros", bytes(520 << 20))
    """
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script))
    assert outcome.error["code"] == "invalid-wheel"
    assert "zip bomb" in outcome.error["message"]


@pytest.mark.docker
@pytest.mark.long
def test_gc_removes_our_unused_and_nameless_images_and_no_others(wheelyard, tmp_path):
    with closing(docker.from_env()) as client:

        def load(name):
            (folder := tmp_path / name).mkdir()
            (folder / uuid.uuid4().hex).touch()
            image = Image(f"test-{uuid.uuid4().hex[:8]}", (Layer.of("python-3.12", LayerRole.PYTHON, []),))
            archive = ImageArchive(image, [StoredLayer(folder, image.layers[0].prefix)])
            return client.images.load(b"".join(archive.chunks(docker.auth.INDEX_NAME)))[0]

        used, foreign, nameless, replacement = map(load, ("used", "foreign", "nameless", "replacement"))
        replacement.tag(nameless.tags[0])
        container = client.containers.create(foreign.id)
        derived = container.commit()
        container.remove()
        assert IMAGE_LABEL in derived.labels
        (tmp_path / "cache/images").mkdir(parents=True)
        (tmp_path / "cache/images" / used.tags[0].replace("/", "-")).touch()
        mine = {image.id for image in (used, foreign, nameless, replacement, derived)}
        try:
            for options, left in ((["--dry-run"], mine), ([], mine - {used.id, nameless.id})):
                assert (
                    wheelyard.run("gc", *options, cache=tmp_path / "cache", keep_images=0, sandbox="docker").code == 0
                )
                assert mine & {image.id for image in client.images.list(all=True)} == left
        finally:
            for image in (derived, replacement, foreign, used, nameless):
                if image.id in client.api.images(all=True, quiet=True):
                    client.images.remove(image.id, force=True)


@pytest.mark.long
def test_a_worker_collects_garbage_by_itself(cluster, tmp_path, quickest_sandbox):
    cluster.start({"worker": {}}, sandbox=quickest_sandbox, gc_hours=1, keep_wheels=0, lease_seconds=4)
    cluster.add_project(scripted_project(tmp_path / "app"))
    build_id = cluster.ended(cluster.queue())["id"]
    os.utime(cluster.wheelyard.data / "last-gc", (0, 0))
    wait_for(lambda: cluster.build(build_id)["wheels"][0]["expired"])
    wait_for(lambda: "Retention removed" in cluster.output("worker"))
