"""The commands that run a server or a worker, or that work on their database."""

import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from trimtab.errors import StartupError, TrimtabError
from trimtab.settings import Settings, read_settings

if TYPE_CHECKING:
    from trimtab.store.database import Database
    from trimtab.store.keys import KeyStore

keys = typer.Typer(help="API keys. Once one exists, every request needs one.", no_args_is_help=True)


@contextmanager
def _reporting() -> Iterator[Settings]:
    """Yield the settings, and turn any `TrimtabError` into a message and exit code 1."""
    try:
        yield read_settings()
    except TrimtabError as error:
        typer.echo(f"trimtab: {error}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def _process(settings: Settings) -> Iterator[None]:
    """Set up the log, the signals and torch, for a command that runs a model until it is stopped."""
    # As an exception, SIGTERM lets the job be handed back. uvicorn raises it again after its own shutdown.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # OpenMP reads this when torch is imported. Its idle threads would spin for long, on cores that others
    # need.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    with suppress(KeyboardInterrupt):
        from trimtab.engine.loading import prepare_process
        from trimtab.logs import configure_logs

        configure_logs(settings.log_format)
        prepare_process(serves_model=settings.model != "none")
        yield


@contextmanager
def _database() -> Iterator["Database"]:
    from trimtab.store.database import open_database

    with _reporting() as settings, closing(open_database(settings.database_url, settings.data_dir)) as opened:
        yield opened


@contextmanager
def _key_store() -> Iterator["KeyStore"]:
    from trimtab.store.keys import KeyStore

    with _database() as database:
        yield KeyStore(database)


def serve(
    host: Annotated[str, typer.Option(help="A loopback address, unless a key exists.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve the API. Without TRIMTAB_REDIS_URL, run the jobs too."""
    from trimtab.api.address import check_address

    with _reporting() as settings:
        check_address(settings, host, port)
        with _process(settings):
            from trimtab.api import server

            server.serve(settings, host, port)


def worker(
    heartbeat: Annotated[Path | None, typer.Option(help="A file to touch each second, for a probe.")] = None,
) -> None:
    """Run the jobs of servers that have the same model, database and Redis."""
    with _reporting() as settings:
        if not settings.redis_url:
            raise StartupError("A worker needs TRIMTAB_REDIS_URL. Without it, `trimtab serve` runs the jobs.")
        with _process(settings):
            from trimtab_worker.main import work

            work(settings, heartbeat)


def check() -> None:
    """Try the configured model on its device against stock transformers, and print a report."""
    passed = False
    with _reporting() as settings, _process(settings.model_copy(update={"log_format": "text"})):
        from trimtab.check.report import report

        passed = report(settings, typer.echo)
    raise typer.Exit(0 if passed else 1)


def migrate(
    from_sqlite: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Then copy this trimtab.db into the empty database."),
    ] = None,
) -> None:
    """Bring the database's schema up to date. serve, worker and keys do this too."""
    from trimtab.store.transfer import copy_from_sqlite

    with _database() as database:
        typer.echo("The schema is up to date.")
        if from_sqlite:
            typer.echo(f"Copied {copy_from_sqlite(from_sqlite, database)} rows.")


@keys.command("create")
def create_key(
    name: str,
    scope: Annotated[
        Literal["use", "manage"],
        typer.Option(help="use: generate, detect and read. manage: also upload, change, delete and audit."),
    ] = "use",
    policy: Annotated[
        str | None, typer.Option(help="Pin it: this policy applies to all that it asks.")
    ] = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    with _key_store() as store:
        typer.echo(store.create(name, scope, policy))


@keys.command("list")
def list_keys() -> None:
    """Each key's name, scope, when it was made, whether it is revoked, and its policy."""
    with _key_store() as store:
        found = store.all()
    width = max((len(key.name) for key in found), default=0)
    for key in found:
        state = f"revoked {key.revoked_at:%Y-%m-%d %H:%M}Z" if key.revoked_at else "in use"
        state += f"  pinned to {key.policy}" if key.policy else ""
        typer.echo(f"{key.name:{width}}  {key.scope:6}  made {key.created_at:%Y-%m-%d %H:%M}Z  {state}")
    if not found:
        typer.echo("There are no keys, so the server needs none and listens on loopback only.", err=True)


@keys.command("revoke")
def revoke_key(name: str) -> None:
    """Servers refuse it within a second. With every key revoked, they refuse everybody."""
    with _key_store() as store:
        store.revoke(name)
    typer.echo(f"Revoked {name}.")
