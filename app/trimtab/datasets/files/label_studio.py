"""Read Label Studio's JSON export. A task becomes its data, and a column for each control answered."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from trimtab.datasets.files.table import Table
from trimtab.datasets.files.votes import DISAGREE, majority
from trimtab.errors import UnreadableFile


def is_task(record: object) -> bool:
    if not (isinstance(record, dict) and isinstance(record.get("data"), dict)):
        return False
    annotations = record.get("annotations", record.get("completions"))
    return isinstance(annotations, list) and all(isinstance(a, dict) and "result" in a for a in annotations)


def flattened(records: Iterable[tuple[int, Any]], table: Table) -> Iterator[tuple[int, object]]:
    """Turn each Label Studio task into a record of its data and its annotators' commonest answers.

    Any other record passes as it is. Predictions, drafts and cancelled annotations are not labels.
    """
    tasks = []
    for number, record in records:
        if is_task(record):
            tasks.append((number, record["data"], _answers(record, number)))
        else:
            yield number, record
    controls = dict.fromkeys(name for *_, answers in tasks for answer in answers for name in answer)
    # With no control, an empty column stands for the labels, so that an upload is not taken as all positive.
    table.known_labels += map(table.column, controls or ["annotations"] * bool(tasks))
    for number, data, answers in tasks:
        labels: dict[str, object] = {}
        # A control that was left empty in a submitted annotation has none of its labels.
        votes = ((name, one.get(name, "[]")) for name in controls for one in answers)
        for name, best in majority(votes).items():
            if best == DISAGREE:
                table.column(name).withheld[number] = DISAGREE
            else:
                labels[name] = json.loads(str(best))
        yield number, {"data": data} | labels


def _answers(task: dict[str, Any], number: int) -> list[dict[str, str]]:
    """Return each annotation's labels by control, as JSON.

    If any is marked as ground truth, only such count.
    """
    made = task["annotations" if "annotations" in task else "completions"]
    made = [one for one in made if not (one.get("was_cancelled") or one.get("skipped"))]
    try:
        return [
            {
                str(result.get("from_name", "label")): json.dumps(sorted(map(str, labels)))
                for result in annotation["result"]
                if (labels := _labels(result.get("value", {}))) is not None
            }
            for annotation in [one for one in made if one.get("ground_truth")] or made
        ]
    except (AttributeError, TypeError):
        raise UnreadableFile(f"Task {number} has a result that Label Studio would not write.") from None


def _labels(value: dict[str, Any]) -> Iterable[object] | None:
    if "start" in value:  # it is about a span
        return None
    if "taxonomy" in value:
        return {step for path in value["taxonomy"] for step in path}
    given = next((value[kind] for kind in ("choices", "rating", "number") if kind in value), None)
    return given if given is None or isinstance(given, list) else [given]
