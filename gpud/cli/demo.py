"""`gpud demo`."""

import sys

import click


# In --help: Getting started 1, demo
@click.command()
@click.option("--headless", is_flag=True, help="Print the story, and open no live view.")
def demo(headless: bool) -> None:
    """Try the whole loop, with no account and at no cost.

    It runs on the built-in sandbox, in a throwaway folder, and leaves nothing behind.

    Example: gpud demo --headless
    """
    from gpud.cli.main import run_tui
    from gpud.demo.home import demo_client
    from gpud.demo.story import Story

    with demo_client() as client:
        if headless or not (sys.stdin.isatty() and sys.stdout.isatty()):
            Story(client, _print, pause_s=0).tell()
        else:
            run_tui(client, lambda say: Story(client, say, pause_s=3).tell())


def _print(text: str) -> bool:
    if text:
        click.echo(text)
    return True
