"""The `trimtab` command. Each command imports what it needs, so that `--help` loads no torch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from trimtab.errors import StartupError
from trimtab.settings import read_settings

app = typer.Typer(
    help="Steer a language model through its own neurons. Settings are TRIMTAB_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@contextmanager
def _reporting() -> Iterator[None]:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    for name in ("trimtab", "uvicorn"):
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        yield
    except StartupError as error:
        typer.echo(f"trimtab: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="A loopback address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve the API, and rank concepts in the background."""
    with _reporting():
        settings = read_settings()
        from trimtab.api import server

        server.serve(settings, host, port)


@app.command()
def migrate() -> None:
    """Bring the database's schema up to date. `serve` does this too."""
    with _reporting():
        settings = read_settings()
        from trimtab.store.database import open_database

        open_database(settings.database_url, settings.data_dir).close()
    typer.echo("The schema is up to date.")
