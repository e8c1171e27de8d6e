"""What the commands that call a server share: its address, their exit codes, and waiting for a job."""

import io
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar, get_type_hints

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from typer.core import TyperCommand

from trimtab.cli.output import note, print_json
from trimtab.client import Client, Concept, Guard, JobFailed, Refused, Scan, Unreachable
from trimtab.client.audits import AnyAudit
from trimtab.client.client import Stage

J = TypeVar("J", bound=Concept | AnyAudit | Scan)
_NAMES = (str, str | None, Path | None)

Url = Annotated[str, typer.Option(envvar="TRIMTAB_URL", help="The server.")]
Key = Annotated[
    str | None, typer.Option(envvar="TRIMTAB_KEY", help="Better in the variable: others can see a command.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the answer, or the error, as JSON.")]
Wait = Annotated[bool, typer.Option(help="Wait for the job to end.")]


class Exit(IntEnum):
    """The commands' exit codes. `trimtab --help` lists them too."""

    REFUSED = 1
    USAGE = 2
    UNAVAILABLE = 3
    JOB_FAILED = 4
    FLAGGED = 5


class StrictCommand(TyperCommand):
    """A command that refuses a repeated option which takes one name, such as a column, file or policy.

    The parser would silently keep only the last.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        types = get_type_hints(self.callback)
        for option, times in Counter(given).items():
            # A later number, switch or address overrides an earlier one, as scripts expect.
            if times > 1 and types.get(option.name or "") in _NAMES and not option.envvar:
                ctx.fail(f"{option.opts[0]} is given {times} times, and takes one value.")
        return super().parse_args(ctx, args)


@contextmanager
def calling(url: str, key: str | None, as_json: bool) -> Iterator[Client]:
    """Open a client for a command, and turn any error into a message and an exit code."""

    def fail(code: Exit, error: Exception, problem: object) -> NoReturn:
        note(f"trimtab: {error}")
        if as_json:
            print_json(problem)
        raise typer.Exit(code) from None

    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with Client(url, key) as client:
            yield client
    except Refused as error:
        later = error.retry_after is not None or error.status == 503
        fail(Exit.UNAVAILABLE if later else Exit.REFUSED, error, error.problem)
    except Unreachable as error:
        fail(Exit.UNAVAILABLE, error, {"code": "unreachable", "detail": str(error)})
    except JobFailed as error:
        fail(Exit.JOB_FAILED, error, error.job)
    except BrokenPipeError:  # typer ends quietly, as `head` expects
        raise
    except (ValueError, OSError) as error:
        fail(Exit.USAGE, error, {"code": "usage", "detail": str(error)})


def watch(client: Client, job: J, title: str, until: Stage | None = None) -> J:
    """Wait for a job, with a progress bar on standard error. Ctrl-C leaves the job running."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeElapsedColumn(), console=console) as progress:
        task = progress.add_task(title, total=1)
        job = client.wait(
            job,
            lambda now: progress.update(task, completed=now.progress, description=f"{title} is {now.status}"),
            until=until,
        )
        progress.update(task, completed=1, description=title)
    return job


def guard(text: str) -> Guard:
    """Parse a guard from NAME or NAME:THRESHOLD."""
    name, given, threshold = text.partition(":")
    try:
        return {"concept": name, "threshold": float(threshold)} if given else {"concept": name}
    except ValueError:
        raise ValueError(f"In {text!r}, a threshold such as 0.8 must follow the colon.") from None


def given(**options: object) -> Any:
    """Keep only the options that were given, so that the server's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}
