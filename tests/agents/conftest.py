import socket
from types import SimpleNamespace

import pytest

from tests.agents.homes import make_home, make_workspace
from tests.agents.mock_model import MockModel
from tests.support.fleet import Fleet, Site
from tests.support.servers import RedisServer
from tests.support.waiting import until

_IDLE_TUNNELS = ("sit0", "tunl0", "gre", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0")
"""Some kernels put these, unconfigured, in every network namespace."""


@pytest.fixture(autouse=True, scope="session")
def _only_loopback():
    if [name for _, name in socket.if_nameindex() if not name.startswith(_IDLE_TUNNELS)] != ["lo"]:
        pytest.exit("these tests start real agent CLIs and must have no network; run them with tests/agents/run")


@pytest.fixture
def model():
    model = MockModel()
    yield model
    model.close()


@pytest.fixture
def place(tmp_path, model):
    """A workspace, and the variables that give a CLI a home of its own and the mock for its model."""
    workspace = make_workspace(tmp_path / "workspace")
    return SimpleNamespace(cwd=workspace, env=make_home(tmp_path / "home", workspace, model.url))


@pytest.fixture(params=["claude", "codex", "gemini"])
def agent(request):
    return request.param


@pytest.fixture
def policy():
    """Lines for `[defaults]`; a test gives its own by parametrizing this."""
    return ""


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    redis = RedisServer(folder).start()
    site = Site(folder, redis)
    try:
        site.up()
        yield site
    finally:
        site.close()
        redis.kill()


@pytest.fixture
def fleet(site, tmp_path, policy):
    site.configure(f"[defaults]\nbackoff = 2\n{policy}\n")
    fleet = Fleet(site, tmp_path)
    yield fleet
    print(site.command("events").stdout[-4000:])
    fleet.close()
    for process in (*fleet.nodes, site.supervisor):
        print(f"--- {process.log.name}\n{process.output()[-3000:]}")


@pytest.fixture
def run(fleet, place, agent):
    """Runs the agent to its answer, and gives that with the dispatch's view."""
    host = fleet.queue
    fleet.nodes.append(fleet.site.start(host, "roundsman", "node", "-c", "1", env=place.env | {"ROUNDSMAN_HOST": host}))

    def run(*args, prompt="Remember PINEAPPLE, and fix the build."):
        where = ["--host", host, "--cwd", str(place.cwd)]
        sent = fleet.site.command("run", agent, prompt, *where, "--detach", "--", *args).stdout.strip()
        result = fleet.app.AsyncResult(sent)
        until(result.ready, "the answer", 150)
        return result.get(), fleet.ended(sent)

    return run
