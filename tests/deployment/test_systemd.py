import shlex
import shutil
import sys
from pathlib import Path

import click
import pytest

from roundsman.cli.main import roundsman
from tests.support.fleet import ROOT

UNITS = sorted((ROOT / "ops" / "systemd").glob("*.service"))


def settings_in(unit):
    return dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line and line[0] != "#")


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_unit_runs_a_real_command_as_no_root(unit, run, tmp_path):
    settings = settings_in(unit)
    program, name, *arguments = shlex.split(settings["ExecStart"].replace("%i", "beat"))
    roundsman.get_command(click.Context(roundsman), name).make_context(name, arguments)
    assert settings["User"] == "roundsman"
    # Only a machine with systemd has its validator.
    if shutil.which("systemd-analyze"):
        here = tmp_path / unit.name.replace("@", "@beat")
        here.write_text(unit.read_text().replace(program, str(Path(sys.executable).with_name("roundsman"))))
        assert here.name not in run("systemd-analyze", "verify", "--man=no", here)


def test_a_node_drains_with_its_sidecar_and_its_pool_alive():
    settings = settings_in(ROOT / "ops" / "systemd" / "roundsman-node.service")
    assert (settings["KillMode"], settings["OOMPolicy"]) == ("mixed", "continue")
