"""`roundsman rebuild`: fleet state anew from the streams."""

import click

from roundsman.cli.options import config_option, json_option, open_store, print_json
from roundsman.core.views.wording import counted
from roundsman.supervisor.reducer import rebuild as rebuilding


@click.command()
@json_option
@config_option
def rebuild(as_json: bool) -> None:
    """Make fleet state anew from the retained events.

    It is safe while the supervisor runs. No change is published again, and the ledger is not touched.
    """
    with open_store() as store:
        done = rebuilding.rebuild(store)
    if as_json:
        print_json(done)
        return
    subjects = f"{counted(done.dispatches, 'dispatch', 'es')} and {counted(done.sessions, 'session')}"
    click.echo(f"Rebuilt {subjects} from {counted(done.entries, 'event')}.")
    if done.kept:
        click.echo(f"{done.kept:,} of them stay as they were, since their first events have been trimmed.")
