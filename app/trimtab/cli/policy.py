"""`trimtab policy` shows a policy, and changes its guards and whether it keeps decisions."""

from typing import Annotated, Any

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling, guard
from trimtab.cli.output import print_json, say
from trimtab.client import Client, Refused
from trimtab.client.client import DEFAULT_URL


def policy(
    name: Annotated[str, typer.Argument(help="With --guard, a new name makes a policy.")],
    guards: Annotated[
        list[str] | None, typer.Option("--guard", help="Add a guard: NAME or NAME:THRESHOLD. Repeatable.")
    ] = None,
    keep_decisions: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Keep its decisions so long. 0 keeps no more.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show a policy, add guards to it, or have it keep its decisions. The rest of it stays as it is."""
    with calling(url, key, as_json) as client:
        if guards or keep_decisions is not None:
            fields = _fields(client, name, may_be_new=bool(guards))
            for new in map(guard, guards or ()):
                if same := [one for one in fields["guards"] if one["concept"] == new["concept"]]:
                    same[0] |= new
                else:
                    fields["guards"].append(new)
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
        return say(f"The policy {name} guards against {names}, and keeps {kept}.")


def _fields(client: Client, name: str, may_be_new: bool) -> dict[str, Any]:
    try:
        return client.policy(name).model_dump(exclude={"name"}, exclude_unset=True)
    except Refused as error:
        if may_be_new and error.code == "policy_not_found":
            return {"guards": []}
        raise
