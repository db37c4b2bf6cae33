"""A temporary folder that is full, or cannot be written, costs a verdict its stack and nothing more."""

import subprocess

import psutil
import pytest

from tests.support import fleet as fleets
from tests.support.waiting import until

APP = "tests.support.tasks.cramped"
WARNING = "Roundsman's temporary folder"
APART = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.fixture
def small_folder(tmp_path, monkeypatch):
    """A file system of 64 kB that only the test's nodes see."""
    (folder := tmp_path / "small").mkdir()
    mounted = [*APART, "sh", "-c", 'mount -t tmpfs -o size=64k tmpfs "$0" && exec "$@"', str(folder)]
    if subprocess.run(["env", *mounted, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a process mount a file system of its own")
    start = fleets.Process
    monkeypatch.setattr(fleets, "Process", lambda command, *rest: start([*mounted, *command], *rest))
    return folder


def is_supervised_in_full(fleet, node):
    healthy, hung = fleet.send("working"), fleet.send("hangs")
    assert fleet.result(hung) == [{"page": 7}, 2]
    fleet.open()
    assert (fleet.result(healthy), fleet.reasons(healthy)) == (1, [])
    until(lambda: WARNING in node.output(), "the warning")
    return node.output().count(WARNING) == 1 and "Roundsman could not" not in node.output()


def test_tasks_run_when_the_folder_fills_up(fleet, small_folder):
    node = fleet.node("prefork", 2, "--max-tasks-per-child=1", app=APP, env={"TMPDIR": str(small_folder)})
    assert fleet.result(fleet.send("fills_the_folder")) < 1 << 20

    assert is_supervised_in_full(fleet, node)
    assert "SIGBUS" not in node.output()


def test_tasks_run_when_the_folder_cannot_be_written_from_the_start(fleet):
    (file := fleet.folder / "no folder").touch()
    node = fleet.node("gevent", app=APP, env={"TMPDIR": str(file)})

    assert is_supervised_in_full(fleet, node)


def test_a_task_that_gets_no_slot_is_neither_lost_nor_inactive_and_its_death_is_still_seen(fleet):
    node = fleet.node(app=APP, env={"FLEET_SLOTS": "1"})
    healthy, killed = fleet.send("working"), fleet.send("gated")
    fleet.ended(healthy, "running")
    fleet.kill_process_of(killed)
    fleet.outlast(3.5)
    fleet.open()

    assert (fleet.result(healthy), fleet.reasons(healthy)) == (1, [])
    assert fleet.result(killed) == ["done", 2]
    assert node.output().count("no shared memory left") == 1


def test_files_descriptors_and_slots_do_not_grow_as_pool_processes_come_and_go(fleet):
    node = fleet.node(slots=1, app=APP, env={"FLEET_SLOTS": "3"})
    [sidecar] = [each for each in node.family() if "roundsman.node.sidecar" in each.cmdline()]

    def run_tasks(count):
        for _ in range(count):
            fleet.result(fleet.send("replaces_its_process"))
        until(lambda: len(list(fleet.folder.glob("roundsman-*/*"))) == 2, "one file for each process")

    def descriptors():
        """Apart from TCP connections, which Celery opens as it first needs them."""
        return sum(each.num_fds() - len(each.net_connections("tcp")) for each in (psutil.Process(node.pid), sidecar))

    run_tasks(1)
    before = descriptors()
    run_tasks(3)
    until(lambda: descriptors() <= before, "no more descriptors to be open than before")
    assert "no shared memory left" not in node.output()
