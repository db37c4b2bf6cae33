"""A supervisor and a client that share the fleet's environment."""

from roundsman.store.supervisor import presence
from tests.support.waiting import until


def test_the_fleets_celery_variables_do_not_reach_the_supervisor(own_fleet, closed_port):
    site = own_fleet().site
    (site.folder / "fleet_config.py").write_text("raise SystemExit('the settings of the fleet were imported')")
    elsewhere = f"redis://127.0.0.1:{closed_port}/0"
    site.env |= {"CELERY_CONFIG_MODULE": "fleet_config", "CELERY_LOADER": "fleet_config:Loader"}
    site.env |= {f"CELERY_{name}": elsewhere for name in ("BROKER_URL", "BROKER_READ_URL", "RESULT_BACKEND")}
    site.env |= {"CELERY_BROKER_WRITE_URL": elsewhere}
    up = site.start("up", "roundsman", "up", "--process", "jobs")
    until(lambda: presence.hosts_of(site.store, "jobs") or "fleet" in up.output(), "jobs to start")
    checked = site.command("check")

    assert (checked.returncode, checked.stderr, up.output()) == (0, "", "")
