"""Read OneSec's XML: one WordNet sense's sentences, against other lemmas' (the paper's appendix F)."""

import io
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from trimtab.datasets.files.hints import Hints, counted, question
from trimtab.datasets.files.report import Report
from trimtab.errors import LimitExceeded, UnreadableFile


def read_onesec(data: bytes, hints: Hints, max_rows: int, report: Report) -> tuple[list[str], list[str]]:
    """Return the sentences of the chosen sense as positives, and those of other lemmas as negatives.

    The lemma's other senses are on neither side, unless `negative_label` names the senses to use.
    """
    instances = []
    for instance in _instances(data):
        instances.append(instance)
        if len(instances) > max_rows:
            raise LimitExceeded(f"It has more instances than the limit of {max_rows}.", limit=max_rows)
    counts = Counter(sense for senses, _ in instances for sense in senses)
    if not counts:
        raise UnreadableFile(
            "It has no <instance> with a sense, as OneSec's XML does. Save it as CSV or JSON."
        )

    def choose(field: str, asked: str | None) -> str:
        """Find the sense that is asked for, or the only one.

        Trailing colons, as in `1:06:00::`, are ignored.
        """
        found = [one for one in counts if asked is None or one.rstrip(":") == asked.lower().rstrip(":")]
        if len(found) == 1:
            return found[0]
        problem = f"It has no sense {asked!r}." if asked else "It holds several senses."
        raise question(problem, field, {one: counted(n, "sentence") for one, n in counts.most_common()})

    sense = choose("sense", hints.sense)
    lemma = sense.partition("%")[0]
    against = {choose("negative_label", one) for one in hints.negative_label}
    report.positive_label, report.negative_label = [sense], sorted(against)
    positives, negatives = [], []
    for number, (senses, text) in enumerate(instances, start=1):
        others = senses and all(one.partition("%")[0] != lemma for one in senses)
        if not (text and senses):
            report.skip(number, "no label" if text else "no text")
        elif sense in senses:
            positives.append(text)
        elif against.intersection(senses) if against else others:
            negatives.append(text)
        else:
            report.skip(number, "another sense")
    return positives, negatives


def _instances(data: bytes) -> Iterator[tuple[set[str], str]]:
    """Yield each instance's senses and sentence. It takes bytes, because XML declares its own encoding."""
    try:
        for _, element in iterparse(io.BytesIO(data), forbid_entities=True, forbid_external=True):
            if element.tag.rpartition("}")[2] == "instance":
                senses = {one.get("senseid", "").strip().lower() for one in element.iterfind("{*}answer")}
                parts = ("".join(context.itertext()) for context in element.iterfind("{*}context"))
                yield senses - {""}, " ".join(" ".join(parts).split())
                element.clear()
    except DefusedXmlException:
        raise UnreadableFile("It declares an entity or an external reference. Neither is read.") from None
    except (ParseError, LookupError, ValueError) as error:  # the last two for its declared encoding
        raise UnreadableFile(f"It is not XML with one root element: {error}.") from None
