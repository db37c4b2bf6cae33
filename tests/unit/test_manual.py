"""The manual keeps step with the product."""

import re
import subprocess
import sys
from types import SimpleNamespace

import click
import msgspec
import pytest
from celery import Celery

import roundsman
from roundsman.cli.main import roundsman as commands
from roundsman.core.rules.policy import OPTION_NAMES, Policy
from roundsman.settings import Settings, load_settings
from roundsman.store.ledger import phases
from tests.support.pages import PAGES, ROOT, examples
from tests.support.stand_in import StandIn


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    named = set(re.findall(r"(?:^|`)roundsman ([a-z]+)", text, re.MULTILINE))
    assert named <= set(commands.list_commands(click.Context(commands)))


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(?:[\w-]+/)?([\w-]+\.md)", (ROOT / "README.md").read_text()))

    assert listed == {page.name for page in PAGES[1:]}


def test_the_settings_page_gives_every_setting_with_its_real_default(tmp_path):
    [shown] = examples("docs/reference/settings.md", "toml")
    options = dict(
        re.findall(r"^\| `([a-z_]+)` \| `(.*?)` \|", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE)
    )
    file = tmp_path / "roundsman.toml"
    file.write_text(shown + "[defaults]\n" + "".join(f"{name} = {value}\n" for name, value in options.items()))
    settings = load_settings(file)

    assert (options.keys(), settings.rulebook.policy("any")) == (OPTION_NAMES, Policy())
    assert msgspec.structs.replace(settings, defaults={}) == Settings()
    for name in set(Settings.__struct_fields__) - {"defaults", "tasks"}:
        for each in getattr(getattr(settings, name), "__struct_fields__", [name]):
            assert re.search(rf"^(# )?\[?{each}\b", shown, re.MULTILINE), each


def test_the_ledgers_page_has_the_phases_and_transitions_of_the_code():
    def listed(names):
        return ", ".join(name or "no row" for name in names)

    rows = [line for line in (ROOT / "docs/explanation/ledger.md").read_text().splitlines() if line.startswith("| `")]

    assert rows == [
        *(f"| `{phase}` | {meaning} |" for phase, meaning in phases.MEANINGS.items()),
        *(f"| `{script}` | {listed(old)} | {listed(new)} | {when} |" for script, old, new, when in phases.TRANSITIONS),
    ]


def test_the_adoption_steps_are_settings_that_do_what_they_say(tmp_path):
    modes = []
    for text in examples("docs/how-to/adopting.md", "toml"):
        (file := tmp_path / "roundsman.toml").write_text(text)
        rulebook = load_settings(file).rulebook
        modes.append([rulebook.policy(task).mode for task in ("other", "reports.daily", "metrics.tick")])

    assert modes == [["observe"] * 3, ["observe", "recover", "off"]]


def test_the_example_tasks_run():
    with Celery(set_as_current=False) as app:
        names = {"app": app, "roundsman": roundsman, "search": str.upper, "wait_for_review": len}
        names |= {"ask_model": len, "act_on": lambda reply: [{"role": "assistant", "content": reply}]}
        names |= {"__name__": "manual", "charge": str.upper, "ship": max}
        # The frameworks tier runs the README's other example.
        exec(examples("README.md", "python")[0], names)
        for page in ("docs/how-to/tasks.md", "docs/reference/settings.md"):
            for example in examples(page, "python"):
                exec(
                    example.replace("@app.task\n", "@app.task()\n").replace("@app.task(", "@app.task(shared=False, "),
                    names,
                )

        assert (names["research"]("x"), names["chat"]("x"), names["fulfil"]("x")) == (["X"], 1, "x")
        assert [names["may_requeue"](SimpleNamespace(cost_usd=cost)) for cost in (None, 9)] == [True, False]


def test_the_example_agents_and_command_run(tmp_path, monkeypatch):
    cli = StandIn(tmp_path)
    cli.follow("replay('codex-healthy')", "replay('claude-healthy')")
    (make := tmp_path / "make").write_text('#!/bin/sh\necho "made $1"\n')
    make.chmod(0o755)
    for name, value in cli.env.items():
        monkeypatch.setenv(name, value)
    with Celery(set_as_current=False) as app:
        names = {"app": app, "roundsman": roundsman, "repo": cli.workspace, "__name__": "manual"}
        for example in examples("docs/how-to/agents.md", "python"):
            exec(example.replace("@app.task(", "@app.task(shared=False, "), names)

        assert names["fix"]("the notes", cli.workspace) == "Done: the notes say hello."
        assert (len(cli.starts), names["result"].stdout) == (2, "made test\n")


def test_the_example_settings_for_orca_and_notices_load(tmp_path):
    tables = [*examples("docs/how-to/terminals.md", "toml"), *examples("docs/reference/monitoring.md", "toml")]
    (file := tmp_path / "roundsman.toml").write_text("\n".join(tables))
    settings = load_settings(file)

    assert (settings.orca.coordinator, len(settings.notices.webhooks)) == ("term_1", 1)


def test_the_example_screen_rules_are_taken_up(tmp_path):
    (rules := tmp_path / "rules.toml").write_text(*examples("docs/reference/screens.md", "toml"))
    command = [sys.executable, "-m", "roundsman", "screen", "-", "--rules", str(rules)]

    assert subprocess.check_output(command, input="Weiter? [j/n]", text=True).startswith("-: approval")
