import socket
from types import SimpleNamespace

import pytest

from tests.agents.homes import make_home, make_workspace
from tests.agents.mock_model import MockModel


@pytest.fixture(autouse=True, scope="session")
def _only_loopback():
    if [name for _, name in socket.if_nameindex() if not name.startswith(_IDLE_TUNNELS)] != ["lo"]:
        pytest.exit("these tests start real agent CLIs and must have no network; run them with tests/agents/run")


_IDLE_TUNNELS = ("sit0", "tunl0", "gre", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0")
"""Some kernels put these, unconfigured, in every network namespace."""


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
