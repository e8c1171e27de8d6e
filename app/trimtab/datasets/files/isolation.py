"""Read an upload's files in a process of their own.

A parser holds the GIL for seconds on a large file, which would stop every other request.
The process also has a limit on its memory, and gives all of it back when it ends.
"""

import io
import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import IO, Any

from trimtab import errors
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import Contents, File, FileReader
from trimtab.datasets.files.report import Report, Skipped

_BLOCK = 2**20
_BASE_MEMORY, _MEMORY_PER_BYTE = 2**30, 16


def read_isolated(reader: FileReader, files: dict[str, File], hints: Hints) -> Contents:
    """Read `files` in a child process.

    The keys are either `file`, or `positives` and `negatives`. The child is sent a line of JSON and then the
    files' bytes. It answers with a line of JSON and then the sentences, each ended by NUL.
    """
    sizes = {part: (file.name, len(file.data)) for part, file in files.items()}
    task = {"reader": asdict(reader), "hints": asdict(hints), "files": sizes}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    # The child has a session of its own, so that Ctrl-C on the server lets it finish with its request.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True) as child:
        assert child.stdin
        assert child.stdout
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.writelines([_line(task), *(file.data for file in files.values())])
        head, sentences = child.stdout.readline(), _sentences(child.stdout)
    if child.returncode:
        raise RuntimeError(f"The process that reads files ended with {child.returncode}.")
    answer = json.loads(head)
    if "error" in answer:
        raise getattr(errors, answer["error"])(answer["detail"], **answer["facts"])
    reports = [
        Report(**one | {"skipped": [Skipped(**s) for s in one["skipped"]]}) for one in answer["reports"]
    ]
    count = answer["positives"]
    return Contents(sentences[:count], sentences[count:] if answer["has_negatives"] else None, reports)


def _sentences(stream: IO[bytes]) -> list[str]:
    text, sentences, rest = io.TextIOWrapper(stream, "utf-8", newline=""), [], ""
    with text:
        while block := text.read(_BLOCK):
            *whole, rest = (rest + block).split("\0")
            sentences += whole
    return sentences


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _read(task: dict[str, Any], source: IO[bytes]) -> Contents:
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
        if "file" in files:
            return reader.whole(files["file"], hints)
        return reader.apart(files.get("positives"), files.get("negatives"), hints)
    raise errors.LimitExceeded(f"Reading it takes more than the limit of {memory} bytes.", limit=memory)


def _main(source: IO[bytes], sink: IO[bytes]) -> None:
    try:
        read = _read(json.loads(source.readline()), source)
    except errors.TrimtabError as error:
        sink.write(_line({"error": type(error).__name__, "detail": error.detail, "facts": error.facts}))
        return
    except Exception as error:  # its message may quote the file, which the log must not
        sys.exit(f"Reading a file failed with {type(error).__name__}.")
    sides = {"positives": len(read.positives), "has_negatives": read.negatives is not None}
    sink.write(_line(sides | {"reports": [asdict(report) for report in read.reports]}))
    sink.writelines(f"{text}\0".encode() for side in (read.positives, read.negatives or ()) for text in side)


if __name__ == "__main__":
    _main(sys.stdin.buffer, sys.stdout.buffer)
