"""The `trimtab` command. Each command imports the heavy parts that it needs, so `--help` loads no torch."""

import typer

from trimtab.cli import audit, concepts, detect, generate, learn, server
from trimtab.cli.calling import StrictCommand

app = typer.Typer(
    help="Steer a language model through its own neurons. Settings are TRIMTAB_* environment variables.",
    epilog="Exit codes: 0 done, 1 refused, 2 wrong usage, 3 no server or try again later, 4 the job failed, "
    "5 flagged under --check.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (server.serve, server.worker, server.migrate):
    app.command(rich_help_panel="Run a server")(command)
app.add_typer(server.keys, name="keys", rich_help_panel="Run a server")
for call in (learn.learn, generate.generate, detect.detect, audit.audit, concepts.concepts):
    app.command(cls=StrictCommand, rich_help_panel="Use one")(call)
