"""`roundsman supervision`: hold all verdicts, and let them go again."""

import click

from roundsman.cli.options import config_option, json_option, open_store, print_json
from roundsman.store.log import listening


@click.group()
@config_option
def supervision() -> None:
    """Hold all verdicts fleet-wide, or let them go again."""


@supervision.command()
@json_option
@config_option
def pause(as_json: bool) -> None:
    """Hold all verdicts. Tasks go on, and the paused time is held against none of them."""
    with open_store() as store:
        changed = listening.pause(store)
    if as_json:
        print_json({"paused": True, "changed": changed})
    else:
        click.echo(f"Supervision is {'' if changed else 'already '}paused, until `roundsman supervision resume`.")


@supervision.command()
@json_option
@config_option
def resume(as_json: bool) -> None:
    """Reach verdicts again."""
    with open_store() as store:
        changed = listening.resume(store)
    if as_json:
        print_json({"paused": False, "changed": changed})
    else:
        click.echo("Supervision has resumed." if changed else "Supervision was not paused.")
