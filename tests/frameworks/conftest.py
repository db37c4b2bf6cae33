from types import SimpleNamespace

import pytest

from tests.agents.conftest import _only_loopback, site
from tests.frameworks import libraries
from tests.frameworks.mock_model import MockModel
from tests.support.fleet import Fleet
from tests.support.waiting import until

__all__ = ["_only_loopback", "site"]


def pytest_collection_modifyitems(items):
    for item in items:
        # The libraries leave their event loops and connections to the garbage collector.
        item.add_marker(pytest.mark.filterwarnings("ignore::ResourceWarning"))


@pytest.fixture
def model():
    model = MockModel()
    yield model
    model.close()


@pytest.fixture(params=libraries.FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture(params=libraries.LIBRARIES)
def library(request):
    return request.param


@pytest.fixture(params=libraries.WAYS)
def way(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_adapter_is_turned_off(caplog):
    yield
    assert [record.message for record in caplog.get_records("call") if "turned off" in record.message] == []


@pytest.fixture(scope="module")
def _shared_fleet(site, tmp_path_factory):
    """A node takes seconds to import the libraries, so the tests of a module share one."""
    site.configure("[defaults]\nheartbeat_timeout = 10\nbackoff = 0.1\n")
    fleet = Fleet(site, tmp_path_factory.mktemp("fleet"))
    fleet.start_node = lambda *arguments: _start_node(fleet, *arguments)
    fleet.start_node("prefork", 5)
    yield fleet
    fleet.close()


def _start_node(fleet, *arguments):
    node = fleet.node(*arguments, app="tests.frameworks.tasks", wait=False)
    until(lambda: " ready." in node.output() or node.popen.poll() is not None, "a node to start", 180)
    return node


@pytest.fixture
def fleet(_shared_fleet):
    yield _shared_fleet
    for node in _shared_fleet.nodes:
        print(f"--- {node.log.name}\n{node.output()[-5000:]}")
        assert "turned off" not in node.output()


@pytest.fixture
def start(fleet):
    """Sends a task for each library, each with a mock model of its own."""
    models = []

    def start(task, script, names=libraries.FRAMEWORKS, *, once=None, queue=None, **options):
        agents = []
        for library in names:
            models.append(model := MockModel())
            model.script = script
            if once:
                model.once(*once)
            sent = fleet.task(task, library, model.url, **options).apply_async(queue=queue)
            agents.append(SimpleNamespace(id=sent.id, library=library, model=model))
        return agents

    yield start
    for model in models:
        model.close()
