"""Have each release write a store on tiny models, for `test_released.py`.

Run `python -m tests.store.released.write` in a clone with its history. `releases.tar.xz` holds the models,
and for each release its database, its export if it has those, and what it answered.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.driving import eventually
from tests.serving import connect, request
from tests.tiny import BOATS, CATS, RAIN, save_model

ARCHIVE = Path(__file__).with_name("releases.tar.xz")
TEXTS = [CATS[0], BOATS[0], RAIN[0]]
CONTRAST = {word: {"words": [word], "concept": "pets"} for word in ("cat", "boat")}


@contextmanager
def release(commit, root, data, reader):
    with tempfile.TemporaryDirectory() as code, socket.create_server(("127.0.0.1", 0)) as free:
        subprocess.run(f"git archive {commit} | tar x -C {code}", shell=True, check=True)
        port = free.getsockname()[1]
        free.close()
        settings = {
            "MODEL": "gpt2",
            "READER": reader,
            "DATA_DIR": data,
            "STARTERS": "false",
            "DTYPE": "float32",
        }
        settings |= {"STORED_EXPERTS": "40", "CALIBRATION_SAMPLES": "2", "SAMPLE_SIZE": "20"}
        environment = os.environ | {f"TRIMTAB_{name}": value for name, value in settings.items()}
        environment["PYTHONPATH"] = os.pathsep.join(
            f"{code}/{part}" for part in ("app", "migrations", "workers")
        )
        command = [sys.executable, "-c", "from trimtab.cli import app; app()", "serve", "--port", str(port)]
        with subprocess.Popen(command, cwd=root, env=environment) as server, connect(port) as client:

            def answers():
                with suppress(httpx.ConnectError):
                    return client.get("/info").is_success

            try:
                eventually(answers)
                yield client
            finally:
                server.terminate()


def use(client):
    """Whatever a release lacks is refused, and so left out."""
    for positives in (CATS, RAIN):
        client.learn("pets", positives)
    client.ok("PATCH", "/concepts/pets", {"active_version": 1})
    client.patch("/concepts/pets", json={"threshold": 0.625})
    client.put("/policies/pets", json={"guards": ["pets"], "interventions": [{"concept": "pets", "k": 3}]})
    client.post(
        "/audits?wait=60", json={"prompts": ["The", "A"], "contrast": CONTRAST, "max_k": 5, "samples": 1}
    )
    client.post("/scans?wait=60", data={"concept": "pets"}, files={"file": ("a.txt", "\n".join(TEXTS))})
    if client.put("/policies/kept", json={"guards": ["pets"], "keep_decisions": {"days": 3650}}).is_success:
        first, *_ = client.ok("POST", "/detect", {"texts": TEXTS, "policy": "kept"})["decision_ids"]
        client.ok("PUT", f"/decisions/{first}/marks/pets", {"positive": True})


def record(client, folder):
    paths = [f"/concepts/pets@{number}{part}" for number in (1, 2) for part in ("", "/sentences", "/experts")]
    asked = [("GET", path, None) for path in (*paths, "/policies/pets", "/audits", "/scans", "/decisions")]
    interventions = "pets", {"concept": "pets"}, {"concept": "pets", "mode": "suppress", "level": "strong"}
    asked += [("POST", "/generate", request(one, prompt="A boat")) for one in interventions]
    asked += [("POST", "/detect", {"texts": TEXTS, "concepts": ["pets"]})]
    answers = ((*one, client.request(one[0], one[1], json=one[2])) for one in asked)
    kept = [(*one, answer.json()) for *one, answer in answers if answer.is_success]
    (folder / "answers.json").write_text(json.dumps(kept))
    if (exported := client.get("/concepts/pets/export")).is_success:
        (folder / "pets.trimtab").write_bytes(exported.content)


def main():
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        save_model(root / "gpt2")
        save_model(root / "reader", "bert", num_hidden_layers=4)
        for name, commit, reader in (
            ("schema-0001", "dfca9e3", "reader"),
            ("schema-0004", "e0379c3", "reader"),
            ("schema-0005", "91948a5", "reader"),
            ("format-1", "167ed43~", "reader"),
            ("schema-0011", "961a111", "reader"),
            ("schema-0011-read-by-the-served-model", "961a111", "model"),
            ("schema-0011-from-0005", "961a111", "reader"),
        ):
            if is_upgraded := name.endswith("from-0005"):
                shutil.copytree(root / "schema-0005", root / name)
            with release(commit, root, name, reader) as client:
                if not is_upgraded:
                    use(client)
                record(client, root / name)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for folder in sorted(root.iterdir()):
                archive.add(folder, folder.name)


if __name__ == "__main__":
    main()
