"""The hook starts for every tool call and the sidecar runs beside every worker, so neither may pay for pydantic."""

import subprocess
import sys

import pytest

HOOK = "import roundsman.hook as hook, roundsman.agents as agents; agents.known_agents(); hook._settings(None)"
SIDECAR = """
import msgspec, pkgutil, importlib, roundsman.node.sidecar as sidecar
from roundsman.settings import Settings
for module in pkgutil.iter_modules(sidecar.__path__, "roundsman.node.sidecar."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
msgspec.json.decode(msgspec.json.encode(Settings(defaults={"backoff": 1})), type=Settings).rulebook.policy("any")
"""


@pytest.mark.parametrize("program", [HOOK, SIDECAR], ids=["hook", "sidecar"])
def test_pydantic_is_not_imported(program, tmp_path):
    (tmp_path / "roundsman.toml").write_text('namespace = "light"')
    listing = f"{program}\nimport sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", listing], cwd=tmp_path, text=True).split()

    assert "roundsman" in modules
    assert [name for name in modules if name.startswith("pydantic")] == []
