"""Time and memory of an upload by its size, and how soon a workbook that unpacks too far is refused."""

import csv
import io
import random
import time
import zipfile

from benchmarks import memory
from benchmarks.harness import arguments, serve
from trimtab.concepts.starters import starter_sentences

MEGABYTES = (5, 50)


def table(megabytes):
    """Rows of about 80 bytes, all different."""
    rng, text = random.Random(0), io.StringIO()
    words = " ".join(starter_sentences("football")[1]).split()
    writer = csv.writer(text)
    writer.writerow(["text", "label"])
    while text.tell() < megabytes * 1e6:
        writer.writerow([" ".join(rng.choices(words, k=14)), rng.randrange(2)])
    return text.getvalue().encode()


def bomb(gigabytes=2):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "")
        with archive.open("xl/sharedStrings.xml", "w", force_zip64=True) as member:
            for _ in range(1000 * gigabytes):
                member.write(b" " * 10**6)
    return data.getvalue()


def send(server, label, file, **fields):
    memory.reset_peak(server.pid)
    before, started = memory.resident(server.pid), time.perf_counter()
    response = server.client.post("/concepts", data={"name": "large", **fields}, files={"file": file})
    seconds, grown = time.perf_counter() - started, memory.peak(server.pid) - before
    read = response.json().get("read", [{"positives": 0, "negatives": 0}])[0]
    rows = read["positives"] + read["negatives"]
    print(
        f"{label}: {response.status_code}, {rows} rows, {seconds:.2f} s, {1000 * grown:.0f} MB more",
        flush=True,
    )


def main():
    options = arguments(__doc__)
    for megabytes in MEGABYTES:
        file = "large.csv", table(megabytes)
        for fields in ({"dry_run": True}, {}):
            with serve(options, starters=False) as server:  # a new one, so that no freed memory is used again
                send(server, f"{megabytes} MB, {'dry run' if fields else 'stored'}", file, **fields)
    with serve(options, starters=False) as server:
        send(server, "A workbook that unpacks to 2 GB", ("large.xlsx", bomb()))


if __name__ == "__main__":
    main()
