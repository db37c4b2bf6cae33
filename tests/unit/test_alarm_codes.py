import re
from typing import get_args

from roundsman.core.events.records import Reason
from roundsman.supervisor.monitoring.watchdog.chords import ChordMonitor
from roundsman.supervisor.monitoring.watchdog.consumers import ConsumerMonitor
from roundsman.supervisor.monitoring.watchdog.nodes import NodeMonitor
from roundsman.supervisor.monitoring.watchdog.processes import ProcessMonitor
from tests.support.fleet import ROOT

RAISED = (
    r'raise_alarm\(\s*[\w.]+,\s*"(\w+)"',
    r'Postponed\((?:[^()]|\([^()]*\))*?[, ]\s*"(\w+)",?\s*\)',
    r'_Rule\("\w+", None, .*step="(\w+)"',
    r'_ALARM = "(\w+)"',
)


def test_the_manual_explains_every_alarm_code_and_no_other():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    codes = {code for pattern in RAISED for code in re.findall(pattern, source)}
    codes |= {*get_args(Reason), *ProcessMonitor.codes, *ConsumerMonitor.codes, *NodeMonitor.codes, *ChordMonitor.codes}
    section = (ROOT / "docs/reference/monitoring.md").read_text().partition("## Alarms")[2].partition("## Notices")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    assert set(re.findall(r"\w+", first_cells)) == codes
