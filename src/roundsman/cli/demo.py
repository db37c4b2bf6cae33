"""`roundsman demo`."""

import click

from roundsman.cli.options import config_option, json_option


@click.command()
@click.option("--keep", is_flag=True, help="Leave it running, with Flower and the dashboard, until Ctrl-C.")
@json_option
@config_option
def demo(keep: bool, as_json: bool) -> int:
    """Watch five tasks get into trouble, or not, and be recovered.

    It starts a Redis, a supervisor and a Celery fleet of its own, and reads none of your settings. It exits with 0 only
    if every task ended as it should.
    """
    from roundsman.demo.main import run_demo

    return run_demo(keep=keep, as_json=as_json)
