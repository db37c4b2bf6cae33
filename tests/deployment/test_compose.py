import json
import re

from roundsman import Client
from tests.support.fleet import ROOT
from tests.support.listeners import get
from tests.support.waiting import until


def test_every_service_has_a_health_check_and_publishes_on_loopback_alone(services):
    assert services.keys() == {"redis", "beat", "jobs", "reducer", "dashboard", "flower", "fleet"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_image_runs_as_no_root_and_gets_what_it_copies():
    last_stage = (ROOT / "ops" / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert re.findall(r"^USER (\d+)", last_stage, re.M) == ["10001"]
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    assert {"README.md", "pyproject.toml", "src", *re.findall(r"^COPY (\w+) ", last_stage, re.M)} <= set(allowed)


def test_the_doctor_finds_the_servers_and_the_supervisor_sound(stack):
    ran = stack.execute("jobs", "roundsman", "doctor", "--json", "-A", "workers.example_fleet")
    findings = json.loads(ran.stdout)["findings"]
    assert ran.returncode == 0, findings
    assert {"persistence", "eviction", "nodes"} <= {each["check"] for each in findings if each["status"] == "ok"}


def test_a_task_that_hangs_is_recovered(stack):
    sent = stack.execute("fleet", "celery", "-A", "workers.example_fleet", "call", "demo.hangs").stdout.strip()
    with Client(redis_url=f"redis://127.0.0.1:{stack.ports['redis']}/0") as client:
        until(lambda: client.counts()["completed"], "it to complete")
        assert client.dispatch(sent).attempt == 2
    assert sent in get(stack.ports["flower"], f"/task/{sent}")[1]


def test_the_dashboard_asks_for_the_token_that_it_made_up(stack):
    [token] = re.findall(r"token is (\w+)", stack.processes["dashboard"].output())
    assert get(stack.ports["dashboard"], "/api/nodes")[0] == 401
    assert get(stack.ports["dashboard"], "/api/nodes", {"Authorization": f"Bearer {token}"})[0] == 200


def test_a_health_check_fails_on_a_refusal(stack):
    assert stack.execute("dashboard", "python", "-m", "workers.healthcheck", "8765", "/api/nodes").returncode == 1
