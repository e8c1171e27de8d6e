"""`trimtab label` gives a concept a pile, and asks its questions in the terminal."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import files
from trimtab.cli.calling import AsJson, Key, Url, calling, given, watch
from trimtab.cli.concepts import describe
from trimtab.cli.learn import Description
from trimtab.cli.output import note, print_json
from trimtab.client import Client, Concept, Refused
from trimtab.client.client import DEFAULT_URL
from trimtab.client.options import PileFileOptions

_KEYS = "y yes   n no   s skip   u undo   q quit"
_CHECK_EVERY = 20  # answers


def label(
    name: Annotated[str, typer.Argument(help="The concept. Alone, it goes on where you left off.")],
    file: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help="Unlabelled texts to add to its pile.")
    ] = None,
    description: Description = None,
    scan: Annotated[str | None, typer.Option(help="In place of FILE, a finished scan's id.")] = None,
    policy: Annotated[str | None, typer.Option(help="In place of FILE, a policy's decisions.")] = None,
    teacher: Annotated[str | None, typer.Option(help="Have this model of the upstream answer.")] = None,
    budget: Annotated[int | None, typer.Option(help="The most calls to the teacher.")] = None,
    delete_pile: Annotated[
        bool, typer.Option("--delete-pile", help="Delete its pile, and ask nothing.")
    ] = False,
    text_column: files.TextColumn = None,
    sheet: files.Sheet = None,
    header: files.Header = None,
    encoding: files.Encoding = None,
    format: files.Format = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Teach a concept by answering questions about a pile of texts. Each answer is stored at once."""
    arguments, source = locals(), given(scan=scan, policy=policy)
    with calling(url, key, as_json) as client, files.sending(arguments, PileFileOptions) as options:
        if bool(file) + len(source) + delete_pile > 1:
            raise ValueError("Give only one of FILE, --scan, --policy and --delete-pile.")
        if delete_pile:
            return client.delete_pile(name)
        if file or source or description or teacher:
            start = {"base": name} if _exists(client, name) else {"steering": False}
            wishes = given(teacher=teacher, budget=budget, wait=False, **start)
            if file:
                concept = client.add_pile_file(name, file, **wishes, **options)
            else:
                concept = client.add_pile(name, source or None, description=description, **wishes)
            for report in concept.read:
                note(files.account(report))
            watch(client, concept, concept.reference, until="detector")
        if not teacher:
            _Labelling(client, name).run()
        concept = client.wait(_newest(client, name), until="detector")
        return print_json(concept) if as_json else describe(concept)


@dataclass
class _Labelling:
    """One sitting. The server has all that the next one needs."""

    client: Client
    name: str
    given: dict[str, bool] = field(default_factory=dict)
    """This sitting's answers, in their order."""
    skipped: set[str] = field(default_factory=set)

    def run(self) -> None:
        concept = _newest(self.client, self.name)
        if concept.unlabelled:
            if concept.stages["detector"] != "ready":
                watch(self.client, concept, concept.reference, until="detector")
            note(f"{concept.description or self.name}\n{_KEYS}")
        while (text := self._next()) is not None and self._ask(text):
            continue

    def _next(self) -> str | None:
        asked = self.client.questions(self.name, len(self.skipped) + 1, wait=0)
        return next((one.text for one in asked if one.text not in self.skipped), None)

    def _ask(self, text: str) -> bool:
        """Return whether to go on. An undo shows an earlier text again, whose new answer replaces the old."""
        earlier, back = list(self.given), 0
        while True:
            shown = earlier[-back] if back else text
            was = f", which you answered {'yes' if self.given[shown] else 'no'}" if back else ""
            note(f"\n[{len(earlier) + 1 - back}{was}] {shown}")
            while (pressed := _key()) not in ("y", "n", "s", "u", "q"):
                note(_KEYS)
            if pressed != "u":
                break
            back = min(back + 1, len(earlier))
        if pressed == "s" and not back:
            self.skipped.add(text)
        elif pressed in ("y", "n"):
            self.given[shown] = pressed == "y"
            self.client.answer(self.name, {shown: self.given[shown]}, wait=False)
            if not len(self.given) % _CHECK_EVERY:
                self._report()
        return pressed != "q"

    def _report(self) -> None:
        estimate = self.client.concept(self.name).estimate
        enough = " More answers would add little." if estimate and estimate.enough_answers else ""
        note(f"\n{sum(self.given.values())} of your {len(self.given)} answers are yes.{enough}")


def _key() -> str:
    """One key of a terminal, or one letter of a pipe. Their end, like Ctrl-C, quits."""
    try:
        while (pressed := typer.getchar() if sys.stdin.isatty() else sys.stdin.read(1)).isspace():
            continue
    except (KeyboardInterrupt, EOFError):
        return "q"
    return pressed.lower() or "q"


def _newest(client: Client, name: str) -> Concept:
    versions = client.versions(name)
    return ([one for one in versions if one.status != "failed"] or versions)[-1]


def _exists(client: Client, name: str) -> bool:
    try:
        return bool(client.concept(name))
    except Refused as error:
        if error.status != 404:
            raise
        return False
