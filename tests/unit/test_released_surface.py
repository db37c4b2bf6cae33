"""All that release 1 offered is still offered, and the results that it pickled still load."""

import base64
import json
import os
import pickle
import subprocess
import sys

import pytest

from roundsman.settings import load_settings
from tests.support import surface

OFFERED = json.loads((surface.FOLDER / "release-1-surface.json").read_text())
RESULTS = json.loads((surface.FOLDER / "release-1-results.json").read_text())

# TOML has no null, so a setting that is unset by default needs a value from here.
EXAMPLES = {
    "broker_url": "redis://broker.invalid/0",
    "before_requeue": "app.hooks:may_requeue",
    "restart_commands": ["claude"],
    "orca.coordinator": "term_1",
    "defaults.inactivity_timeout": "auto",
    "defaults.progress_timeout": "auto",
    "defaults.rerun": True,
    "defaults.account": "team",
}


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ROUNDSMAN_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("section", OFFERED)
def test_it_is_still_offered(section):
    present = set(surface.SECTIONS[section]())
    assert [line for line in OFFERED[section] if present.isdisjoint(that_keep(line))] == []


def that_keep(promise):
    """A command that takes any number of arguments still takes the one that it required."""
    yield promise
    if promise.startswith("roundsman "):
        yield promise.replace("takes an argument", "takes many arguments").replace(
            "requires (dispatch_id)", "requires ()"
        )


def test_a_file_may_still_hold_every_setting(tmp_path):
    defaults = (line.split(" = ", 1) for line in OFFERED["settings"])
    lines = [f"{name} = {json.dumps(EXAMPLES[name]) if value == 'null' else value}" for name, value in defaults]
    (tmp_path / "roundsman.toml").write_text("\n".join(lines))
    assert load_settings().broker_url == EXAMPLES["broker_url"]


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickled_result_loads_with_all_its_fields(name):
    result = pickle.loads(base64.b64decode(RESULTS[name]["pickle"]))
    assert type(result).__name__ == name
    assert_holds(json.loads(json.dumps(surface.fields_of(result))), RESULTS[name]["fields"])


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickled_result_loads_in_a_waiter_that_has_imported_nothing(name):
    load = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    pickled = base64.b64decode(RESULTS[name]["pickle"])
    done = subprocess.run([sys.executable, "-c", load], input=pickled, capture_output=True)
    assert (done.stdout.decode().strip(), done.stderr) == (name, b"")


def assert_holds(present, recorded):
    """Fields may have been added since, at any depth."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(present[name], value)
    elif isinstance(recorded, list):
        for each in zip(present, recorded, strict=True):
            assert_holds(*each)
    else:
        assert present == recorded
