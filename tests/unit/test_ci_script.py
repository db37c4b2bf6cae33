"""`.ci/run`, with a stand-in for `ops/test`."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

TIERS = [
    "",
    "slow",
    "agents",
    "frameworks",
    "browser",
    "deployment",
    "packaging",
    "chaos --short --seed 1",
    "matrix --short",
]


@pytest.mark.parametrize("failing", [None, "", "browser"])
def test_it_runs_and_times_every_tier_and_fails_if_any_does(tmp_path, failing):
    shutil.copytree(Path(__file__).parents[2] / ".ci", tmp_path / ".ci")
    script = tmp_path / "ops" / "test"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\necho "ran $*"\n[ "$*" != "{failing}" ]\n')
    script.chmod(0o755)

    done = subprocess.run(["bash", tmp_path / ".ci" / "run"], capture_output=True, text=True)

    assert re.findall("^ran (.*)", done.stdout, re.MULTILINE) == TIERS
    outcomes = re.findall(r"^ops/test.* (\w+) in \d+ s$", done.stdout, re.MULTILINE)
    assert outcomes == ["FAILED" if tier == failing else "passed" for tier in TIERS]
    assert done.returncode == (failing is not None)
