"""`trimtab detect` scores texts for concepts."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Exit, Key, Url, calling, guard
from trimtab.cli.output import excerpt, plain, print_json
from trimtab.client import Detected, Span
from trimtab.client.client import DEFAULT_URL

_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 256, 40_000


def detect(
    concepts: Annotated[
        list[str] | None, typer.Option("--concept", "-c", help="NAME or NAME:THRESHOLD. Repeatable.")
    ] = None,
    texts: Annotated[list[str] | None, typer.Argument(help="Left out, each line of standard input.")] = None,
    policy: Annotated[str | None, typer.Option(help="Use its guards, in place of concepts.")] = None,
    examples: Annotated[
        int, typer.Option(min=0, help="Show so many of each concept's nearest sentences.")
    ] = 0,
    check: Annotated[bool, typer.Option("--check", help="Exit with 5 if a text is flagged.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Score texts, with the words that raised a flag marked by double brackets."""
    results = []
    with calling(url, key, as_json) as client:
        if bool(concepts) == bool(policy):
            raise ValueError("Give either --concept or --policy.")
        if file := next(filter(_is_a_file, texts or ()), None):
            raise ValueError(
                f"{file} is a file, and detect would score its name. To score its rows, use trimtab scan. "
                "To score this very text, pipe it in."
            )
        detectors = [guard(text) for text in concepts or ()]
        if not texts or texts == ["-"]:
            texts = [line.decode("utf-8-sig") for line in sys.stdin.buffer.read().splitlines()]
        if not texts:
            raise ValueError("There is no text to check: give some, or pipe in a text a line.")
        for batch in _batches(texts):
            results += (
                found := client.detect(batch, detectors, policy=policy, spans=True, examples=examples)
            )
            if not as_json:
                typer.echo("\n".join(map(_line, batch, found)))
    if as_json:
        print_json({"results": results})
    if check and any(one.flagged for result in results for one in result.values()):
        raise typer.Exit(Exit.FLAGGED)


def _is_a_file(text: str) -> bool:
    """A plain word is a text, even if some file has that name."""
    with suppress(OSError):  # it is too long for a name
        return bool(Path(text).suffix) and Path(text).is_file()
    return False


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    for text in texts:
        if len(batch) == _TEXTS_AT_ONCE or (batch and sum(map(len, batch)) + len(text) > _CHARACTERS_AT_ONCE):
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch


def _line(text: str, found: Mapping[str, Detected]) -> str:
    verdict = "flagged" if any(one.flagged for one in found.values()) else "ok     "
    scores = "  ".join(f"{name} {one.score:.2f}" for name, one in found.items())
    reasons = (
        f"\n  {its.similarity:.2f} like this {'positive' if its.positive else 'negative'} of {name}: "
        + plain(excerpt(its.text))
        for name, one in found.items()
        for its in one.examples
    )
    spans = [span for one in found.values() for span in one.spans]
    return f"{verdict}  {scores}  {marked(text, spans)}{''.join(reasons)}"


def marked(text: str, spans: Sequence[Span]) -> str:
    """Put a text on one line, with its spans in double brackets. Spans that overlap are joined."""
    joined: list[list[int]] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], span.end)
        else:
            joined.append([span.start, span.end])
    parts, at = [], 0
    for start, end in joined:
        parts += [plain(text[at:start]), typer.style(f"[[{plain(text[start:end])}]]", fg="red", bold=True)]
        at = end
    return "".join([*parts, plain(text[at:])]).replace("\n", "\\n")
