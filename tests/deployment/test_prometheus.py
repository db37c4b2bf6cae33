import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.supervisor.alarms import raise_alarm
from tests.support.fleet import ROOT
from tests.support.listeners import get

PANELS = json.loads((ROOT / "ops" / "grafana" / "roundsman.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
[GROUP] = yaml.safe_load((ROOT / "ops" / "prometheus" / "alerts.yml").read_text())["groups"]


@pytest.fixture(scope="module")
def scraped(stack):
    store = Store(Settings(redis_url=f"redis://127.0.0.1:{stack.ports['redis']}/0"))
    raise_alarm(store, "needs_input", "d1", "so that one alarm is open")
    store.close()
    return get(stack.ports["reducer"], "/metrics")[1]


@pytest.fixture(scope="module")
def labels(scraped):
    families = text_string_to_metric_families(scraped)
    return {sample.name: set(sample.labels) for family in families for sample in family.samples}


def test_promtool_accepts_the_rules_and_their_tests(run):
    assert f"{len(GROUP['rules'])} rules found" in run("promtool", "check", "config", "ops/prometheus/prometheus.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", "ops/prometheus/alerts.test.yml")


def test_promtool_finds_no_fault_in_real_output(run, scraped):
    assert run("promtool", "check", "metrics", given=scraped) == ""


def test_every_query_of_the_dashboard_parses(run, tmp_path):
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(QUERIES)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yml")


def test_every_metric_and_label_in_the_dashboard_and_the_rules_is_in_real_output(labels):
    for query in [*QUERIES, *(rule["expr"] for rule in GROUP["rules"])]:
        names = re.findall(r"roundsman_\w+", query)
        assert set(names) <= labels.keys(), query
        used = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))) + re.findall(r'(\w+)=~?"', query)
        assert set(used) <= {"job"}.union(*(labels[name] for name in names)), query


def test_the_manual_lists_every_metric(labels):
    listed = re.findall(r"^\| `(roundsman_\w+)`", (ROOT / "docs/reference/monitoring.md").read_text(), re.M)
    assert set(listed) == labels.keys()
