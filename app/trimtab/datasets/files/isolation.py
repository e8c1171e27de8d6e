"""Read a request's files in a process of their own.

A parser holds the GIL for seconds on a large file, which would stop every other request.
The process also has a limit on its memory, and gives all of it back when it ends.
"""

import io
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from typing import IO, Any, TypeAlias

from trimtab import errors
from trimtab.datasets.files.auditing import Record
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import Contents, File, FileReader
from trimtab.datasets.files.report import Report, Skipped
from trimtab.scans.rows import Layout

_BLOCK = 2**20
_BASE_MEMORY, _MEMORY_PER_BYTE = 2**30, 16

_Answer: TypeAlias = tuple[Any, Iterable[str]]
"""What the child sends back: some JSON, and many texts."""


def read_isolated(reader: FileReader, files: Mapping[str, File], hints: Hints) -> Contents:
    """Read one concept. The keys are either `file`, or `unlabelled`, or `positives` and `negatives`."""
    (contents,) = _contents(*_ask("upload", reader, files, hints))
    return contents


def read_batch(reader: FileReader, file: File, hints: Hints, max_concepts: int) -> list[Contents]:
    return _contents(*_ask("batch", reader, {"file": file}, hints, max_concepts))


def read_scan(
    reader: FileReader, file: File, hints: Hints, concepts: Sequence[str]
) -> tuple[Layout, list[str]]:
    """Give a file's layout, and the content of each of its parts."""
    layout, contents = _ask("scan", reader, {"file": file}, hints, concepts)
    return Layout(**layout), contents


def read_audit(
    reader: FileReader, file: File, hints: Hints, kind: str | None
) -> tuple[str, list[Record], Report]:
    """Give the kind of audit that a file is for, its records, and the report on it."""
    (kind, width, report), texts = _ask("audit", reader, {"file": file}, hints, kind)
    return str(kind), list(zip(*[iter(texts)] * width, strict=True)), _report(report)


def _ask(
    what: str, reader: FileReader, files: Mapping[str, File], hints: Hints, more: object = None
) -> tuple[Any, list[str]]:
    """Have a child run `_answer`.

    It is sent a line of JSON and then the files' bytes. It answers with a line of JSON and then the texts,
    each ended by NUL.
    """
    sizes = {part: (file.name, len(file.data)) for part, file in files.items()}
    task = {"what": what, "reader": asdict(reader), "hints": asdict(hints), "files": sizes, "more": more}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    # The child has a session of its own, so that Ctrl-C on the server lets it finish with its request.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True) as child:
        assert child.stdin
        assert child.stdout
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.writelines([_line(task), *(file.data for file in files.values())])
        head, texts = child.stdout.readline(), _texts(child.stdout)
    if child.returncode:
        raise RuntimeError(f"The process that reads files ended with {child.returncode}.")
    answer = json.loads(head)
    if "error" in answer:
        raise getattr(errors, answer["error"])(answer["detail"], **answer["facts"])
    return answer["read"], texts


def _texts(stream: IO[bytes]) -> list[str]:
    text, texts, rest = io.TextIOWrapper(stream, "utf-8", newline=""), [], ""
    with text:
        while block := text.read(_BLOCK):
            *whole, rest = (rest + block).split("\0")
            texts += whole
    return texts


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _contents(heads: Iterable[dict[str, Any]], texts: Iterable[str]) -> list[Contents]:
    """The reverse of `_flattened`."""
    left = iter(texts)
    return [
        Contents(
            list(islice(left, head["positives"])),
            None if head["negatives"] is None else list(islice(left, head["negatives"])),
            list(map(_report, head["reports"])),
            head["name"],
        )
        for head in heads
    ]


def _report(fields: dict[str, Any]) -> Report:
    return replace(Report(**fields), skipped=[Skipped(**one) for one in fields["skipped"]])


def _flattened(concepts: Sequence[Contents]) -> _Answer:
    heads = [
        {
            "name": one.name,
            "positives": len(one.positives),
            "negatives": None if one.negatives is None else len(one.negatives),
            "reports": [asdict(report) for report in one.reports],
        }
        for one in concepts
    ]
    return heads, (text for one in concepts for side in (one.positives, one.negatives or ()) for text in side)


def _answer(what: str, reader: FileReader, files: Mapping[str, File], hints: Hints, more: Any) -> _Answer:
    if what == "scan":
        layout, contents = reader.scan(files["file"], hints, more)
        return asdict(layout), contents
    if what == "audit":
        kind, records, report = reader.audit(files["file"], hints, more)
        return (kind, len(records[0]), asdict(report)), (text for record in records for text in record)
    if what == "batch":
        return _flattened(reader.batch(files["file"], hints, more))
    if "unlabelled" in files:
        return _flattened([reader.unlabelled(files["unlabelled"], hints)])
    if "file" in files:
        return _flattened([reader.whole(files["file"], hints)])
    return _flattened([reader.apart(files.get("positives"), files.get("negatives"), hints)])


def _read(task: dict[str, Any], source: IO[bytes]) -> _Answer:
    """Take the files from `source`, limit this process's memory, and parse them. It runs in the child."""
    reader, hints = FileReader(**task["reader"]), Hints(**task["hints"])
    files = {part: File(name, source.read(size)) for part, (name, size) in task["files"].items()}
    memory = _BASE_MEMORY + _MEMORY_PER_BYTE * max(
        reader.max_unpacked_bytes, *(len(f.data) for f in files.values())
    )
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the limit that it inherited is lower still
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    with suppress(MemoryError):
        return _answer(task["what"], reader, files, hints, task["more"])
    raise errors.LimitExceeded(f"Reading it takes more than the limit of {memory} bytes.", limit=memory)


def _main(source: IO[bytes], sink: IO[bytes]) -> None:
    try:
        read, texts = _read(json.loads(source.readline()), source)
    except errors.TrimtabError as error:
        sink.write(_line({"error": type(error).__name__, "detail": error.detail, "facts": error.facts}))
        return
    except Exception as error:  # its message may quote the file, which the log must not
        sys.exit(f"Reading a file failed with {type(error).__name__}.")
    sink.write(_line({"read": read}))
    sink.writelines(f"{text}\0".encode() for text in texts)


if __name__ == "__main__":
    _main(sys.stdin.buffer, sys.stdout.buffer)
