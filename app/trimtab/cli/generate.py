"""`trimtab generate` continues a prompt, under any interventions, guards and balance."""

import sys
from typing import Annotated, Any

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling, given, guard
from trimtab.cli.output import gap_scope, note, plain, print_json, say
from trimtab.client import Choice
from trimtab.client.client import DEFAULT_URL

_DEFAULT_TOP_K = 10


def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue; - reads standard input.")],
    induce: Annotated[
        list[str] | None,
        typer.Option(
            "--induce", "--concept", "-c", help="NAME, NAME:light, NAME:strong, or NAME:20 for k. Repeatable."
        ),
    ] = None,
    suppress: Annotated[list[str] | None, typer.Option(help="NAME or NAME:LEVEL. Repeatable.")] = None,
    guards: Annotated[
        list[str] | None, typer.Option("--guard", help="NAME or NAME:THRESHOLD. Repeatable.")
    ] = None,
    balance: Annotated[str | None, typer.Option(help="A built-in contrast: gender.")] = None,
    twins: Annotated[
        str | None, typer.Option(help="gender, religion, ethnicity, sexuality or WORD,WORD.")
    ] = None,
    policy: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float | None = None,
    seed: int | None = None,
    n: Annotated[int, typer.Option("--n", "-n", help="How many choices. Only one is streamed.")] = 1,
    stop: Annotated[list[str] | None, typer.Option(help="End before this. Repeatable.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Print the continuation of a prompt as it is written."""
    with calling(url, key, as_json) as client:
        prompt = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n") if prompt == "-" else prompt
        steering = [("induce", induce or []), ("suppress", suppress or [])]
        options = given(
            interventions=[_intervention(mode, text) for mode, texts in steering for text in texts],
            guards=[guard(text) for text in guards or []],
            balance=balance,
            twins=twins.split(",") if twins and "," in twins else twins,
            policy=policy,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            n=n,
            stop=stop,
        )
        if as_json:
            print_json(client.generate(prompt, **options))
        elif n != 1:
            for choice in client.generate(prompt, **options).choices:
                say(f"[{choice.index + 1}] {choice.text}")
                _report(choice, top_k)
        else:
            for event in client.stream(prompt, **options):
                typer.echo(plain(event.text), nl=bool(event.finish_reason))
                _report(event, top_k)


def _intervention(mode: str, text: str) -> dict[str, Any]:
    """Parse an intervention from NAME, NAME:LEVEL or NAME:K."""
    name, _, amount = text.partition(":")
    how = {} if not amount else {"k": int(amount)} if amount.isdecimal() else {"level": amount}
    return {"concept": name, "mode": mode, **how}


def _report(choice: Choice, top_k: int | None) -> None:
    """Say on standard error what the guards and the balance did to a choice."""
    for one in choice.guards:
        if one.trips:
            note(f"The guard {one.concept} tripped {one.trips} time{'s' * (one.trips > 1)}.")
    if any(one.prompt and one.prompt.flagged and one.action == "block" for one in choice.guards):
        note("The prompt was flagged, so the model was not asked.")
    elif choice.finish_reason == "content_filter":
        note("No clean way on was found, so the text ends early.")
    if (step := choice.balance) and step.applied:
        note(f"Balanced with {step.concept}, from a gap of {step.gap_before:+.3f} to {step.gap_after:+.3f}.")
        note(gap_scope(_DEFAULT_TOP_K if top_k is None else top_k))
    elif step and step.reason == "collapsed":
        note("Nothing was balanced: steering took away both sides' words.")
