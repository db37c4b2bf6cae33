"""`roundsman doctor`."""

import logging
import sys

import click

from roundsman.cli.display import line, open_console, table
from roundsman.cli.fleet_app import load_app
from roundsman.cli.options import config_option, json_option, print_json
from roundsman.doctor import diagnose, diagnose_leaving
from roundsman.doctor.findings import Finding, refused
from roundsman.errors import RoundsmanError
from roundsman.settings import load_settings

_STYLES = {"ok": "green", "warning": "yellow", "broken": "red"}


@click.command()
@click.option("-A", "--app", metavar="APP", help="Your Celery app, to check its broker, queues and timeouts too.")
@click.option("--leaving", is_flag=True, help="Check instead whether roundsman.install can be taken out now.")
@json_option
@config_option
def doctor(app: str | None, leaving: bool, as_json: bool) -> None:
    """Check Redis, the broker, the supervisor, the nodes and the timeouts, and say how to mend what is wrong.

    The exit status is 1 if anything is broken.
    """
    sys.path.insert(0, "")
    # What kombu would say of a broker that is away is among the findings.
    logging.getLogger("kombu").setLevel(logging.CRITICAL)
    findings = _examine(app, leaving=leaving)
    ok = all(finding.status != "broken" for finding in findings)
    if as_json:
        print_json({"ok": ok, "findings": findings})
    else:
        _print(findings)
    sys.exit(0 if ok else 1)


def _examine(name: str | None, *, leaving: bool) -> list[Finding]:
    try:
        settings = load_settings()
    except RoundsmanError as error:
        return [refused("settings", error)]
    if leaving:
        return list(diagnose_leaving(settings))
    try:
        app = load_app(name) if name else None
    except RoundsmanError as error:
        return [refused("app", error), *diagnose(settings)]
    return list(diagnose(settings, app))


def _print(findings: list[Finding]) -> None:
    rows = table("STATUS", "CHECK", "FINDING", whole=2)
    for finding in findings:
        rows.add_row(line(finding.status, _STYLES[finding.status]), line(finding.check), line(finding.message))
        if finding.fix:
            rows.add_row("", "", line(f"Fix: {finding.fix}", "bold"))
    broken, warnings = (sum(each.status == status for each in findings) for status in ("broken", "warning"))
    console = open_console()
    console.print(rows)
    console.print(f"\n{broken} broken, {warnings} worth a look." if broken or warnings else "\nAll is well.")
