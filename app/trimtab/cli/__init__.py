"""The `trimtab` command. Each command imports the heavy parts that it needs, so `--help` loads no torch."""

from collections.abc import Callable

import typer

from trimtab.cli import (
    audit,
    concepts,
    decisions,
    detect,
    exports,
    generate,
    kinds,
    label,
    learn,
    policy,
    scan,
    server,
)
from trimtab.cli.calling import StrictCommand

app = typer.Typer(
    help="Steer a language model through its own neurons. Settings are TRIMTAB_* environment variables.",
    epilog="Exit codes: 0 done, 1 refused, 2 wrong usage, 3 no server or try again later, 4 the job failed, "
    "5 flagged under --check.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (server.serve, server.worker, server.check, server.migrate):
    app.command(rich_help_panel="Run a server")(command)
app.add_typer(server.keys, name="keys", rich_help_panel="Run a server")
_CALLS: dict[str, Callable[..., None]] = {
    "learn": learn.learn,
    "label": label.label,
    "batch": learn.batch,
    "classifier": kinds.classifier,
    "terms": kinds.terms,
    "pattern": kinds.pattern,
    "entities": kinds.entities,
    "concepts": concepts.concepts,
    "detect": detect.detect,
    "scan": scan.scan,
    "policy": policy.policy,
    "decisions": decisions.decisions,
    "mark": decisions.mark,
    "generate": generate.generate,
    "audit": audit.audit,
    "export": exports.export_concept,
    "import": exports.import_concept,
}
for name, call in _CALLS.items():
    app.command(name, cls=StrictCommand, rich_help_panel="Use one")(call)
