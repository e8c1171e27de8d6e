"""`trimtab policy` shows a policy, and changes what it does."""

from typing import Annotated, Any

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling, given, guard
from trimtab.cli.output import print_json, say
from trimtab.client import Client, Refused
from trimtab.client.client import DEFAULT_URL


def policy(
    name: Annotated[str, typer.Argument(help="With a guard or a topic, a new name makes a policy.")],
    guards: Annotated[
        list[str] | None, typer.Option("--guard", help="Add a guard: NAME or NAME:THRESHOLD. Repeatable.")
    ] = None,
    redact: Annotated[list[str] | None, typer.Option(help="Add a guard that redacts. Repeatable.")] = None,
    allow: Annotated[list[str] | None, typer.Option(help="Add an allowed topic. Repeatable.")] = None,
    shadow: Annotated[bool | None, typer.Option("--shadow/--enforce", help="Only report, or act.")] = None,
    blocked_text: Annotated[str | None, typer.Option(help="What a blocked answer says.")] = None,
    upstream_model: Annotated[
        str | None, typer.Option(help="Have the upstream answer, as this model.")
    ] = None,
    keep_decisions: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Keep its decisions so long. 0 keeps no more.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show a policy, or add to it. The rest of it stays as it is."""
    with calling(url, key, as_json) as client:
        added = [
            *(("guards", guard(one)) for one in guards or ()),
            *(("guards", guard(one) | {"action": "redact"}) for one in redact or ()),
            *(("allow", guard(one)) for one in allow or ()),
        ]
        changed = given(shadow=shadow, blocked_text=blocked_text, upstream_model=upstream_model)
        if added or changed or keep_decisions is not None:
            fields = _fields(client, name, may_be_new=bool(added)) | changed
            for field, new in added:
                if same := [one for one in fields.setdefault(field, []) if one["concept"] == new["concept"]]:
                    same[0] |= new
                else:
                    fields[field].append(new)
            if keep_decisions is not None:
                fields["keep_decisions"] = {"days": keep_decisions} if keep_decisions else None
            client.put_policy(name, **fields)
        found = client.policy(name)
        if as_json:
            return print_json(found)
        kept = (
            f"its decisions for {found.keep_decisions['days']:g} days"
            if found.keep_decisions
            else "no decisions"
        )
        names = ", ".join(one["concept"] for one in found.guards) or "nothing"
        topics = f" It allows only {', '.join(one['concept'] for one in found.allow)}." * bool(found.allow)
        shadowed = " It is in shadow, and so changes nothing." * found.shadow
        return say(f"The policy {name} guards against {names}, and keeps {kept}.{topics}{shadowed}")


def _fields(client: Client, name: str, may_be_new: bool) -> dict[str, Any]:
    try:
        return client.policy(name).model_dump(exclude={"name"}, exclude_unset=True)
    except Refused as error:
        if may_be_new and error.code == "policy_not_found":
            return {"guards": []}
        raise
