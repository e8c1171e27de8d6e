"""`trimtab decisions` lists what policies have kept, and `trimtab mark` says what a text really is."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling, given
from trimtab.cli.output import excerpt, print_json, print_table, say
from trimtab.client import Decision
from trimtab.client.client import DEFAULT_URL
from trimtab.client.moderation import Count

_Moment = Annotated[
    str | None, typer.Option(help="Such as 2027-01-31 or 2027-01-31T09:00. The default zone is UTC.")
]


class Label(StrEnum):
    POSITIVE = "positive"
    NEGATIVE = "negative"
    NONE = "none"


def decisions(
    policy: Annotated[str | None, typer.Option(help="Only this policy's.")] = None,
    concept: Annotated[
        str | None, typer.Option("--concept", "-c", help="Judge by this concept alone.")
    ] = None,
    flagged: Annotated[bool | None, typer.Option("--flagged/--passed", help="Only those.")] = None,
    near_threshold: Annotated[
        float | None, typer.Option(help="Only those that score within this of a threshold, such as 0.1.")
    ] = None,
    marked: Annotated[bool | None, typer.Option("--marked/--unmarked", help="Only those.")] = None,
    since: _Moment = None,
    until: _Moment = None,
    action: Annotated[str | None, typer.Option(help="Such as blocked, redacted or review.")] = None,
    user: Annotated[str | None, typer.Option(help="Only those of requests with this `user`.")] = None,
    role: Annotated[str | None, typer.Option(help="Only this role's messages.")] = None,
    request: Annotated[str | None, typer.Option(help="Only those of this request.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest.")] = 50,
    counts: Annotated[bool, typer.Option("--counts", help="Count them by day, concept and action.")] = False,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Save all that fit in this file.")] = None,
    erase_user: Annotated[
        str | None, typer.Option(help="Delete all of this user's, and list nothing.")
    ] = None,
    delete: Annotated[
        str | None, typer.Option(help="Delete the decision with this id, and list nothing.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the decisions that policies have kept, newest first."""
    with calling(url, key, as_json) as client:
        if delete is not None:
            client.delete_decision(delete)
            return print_json({"deleted": delete}) if as_json else say(f"Deleted {delete}.")
        if erase_user is not None:
            count = client.erase_decisions(erase_user)
            return print_json({"deleted": count}) if as_json else say(f"Deleted {count} decisions.")
        which = given(policy=policy, concept=concept, flagged=flagged, near_threshold=near_threshold)
        which |= given(
            marked=marked, since=since, until=until, action=action, user=user, role=role, request=request
        )
        if csv:
            client.decisions_csv(csv, **which)
            return print_json({"file": str(csv)}) if as_json else say(f"Saved {csv}.")
        if counts:
            counted = client.count_decisions(**which)
            rows = [(str(one.day), one.concept, _action(one), one.count) for one in counted.items]
            return (
                print_json(counted) if as_json else print_table(["Day", "Concept", "Action", "Count"], rows)
            )
        found = client.decisions(limit, **which)
        if as_json:
            return print_json({"items": found})
        return say("\n".join(map(_line, found)) or "No decision is kept that fits.")


def mark(
    decision_id: Annotated[
        str, typer.Argument(metavar="ID", help="From an answer, or from `trimtab decisions`.")
    ],
    concept: Annotated[str, typer.Argument(help="One of the decision's.")],
    label: Annotated[Label, typer.Argument(help="Whether the text shows it. `none` takes a mark back.")],
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Say what a decision's text really is. `trimtab learn --from-marks` then learns from it."""
    with calling(url, key, as_json) as client:
        if label is Label.NONE:
            client.unmark(decision_id, concept)
            found = client.decision(decision_id)
        else:
            found = client.mark(decision_id, concept, label is Label.POSITIVE)
        return print_json(found) if as_json else say(_line(found))


def _action(of: Decision | Count) -> str:
    return f"{of.action} (in shadow)" if of.shadow and of.action != "passed" else of.action


def _line(decision: Decision) -> str:
    marks = {name: " (positive)" if one.positive else " (negative)" for name, one in decision.marks.items()}
    scores = "  ".join(
        f"{name} {one.score:.2f}{marks.get(name, '')}" for name, one in decision.concepts.items()
    )
    when = f"{decision.created_at:%Y-%m-%d %H:%M}"
    return f"{decision.id}  {when}  {_action(decision):9}  {scores}  {excerpt(decision.text)}"
