import os
import signal

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from roundsman.settings import Settings
from roundsman.store.connection import Store
from tests.support.panes import TmuxServer
from tests.support.reducers import folding
from tests.support.servers import RedisServer

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _no_files_in_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("ROUNDSMAN_")]:
        monkeypatch.delenv(variable)
    yield
    os.environ.pop("ROUNDSMAN_CONFIG", None)


@pytest.fixture
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server
    server.kill()


@pytest.fixture
def store(redis_server):
    store = Store(Settings(redis_url=redis_server.url))
    yield store
    store.close()


@pytest.fixture
def tell(store):
    """Puts stories into fleet state."""
    with folding(store) as feed:
        yield lambda *stories: feed([event for story in stories for event in story])


@pytest.fixture
def tmux():
    server = TmuxServer()
    yield server
    server.close()
