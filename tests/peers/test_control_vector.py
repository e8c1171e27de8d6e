"""An exported control vector in llama.cpp's own server, beside the same steering on Trimtab's engine."""

import httpx
import pytest

from tests.peers.programs import SMOLLM2, running
from tests.serving import serving
from trimtab.concepts.starters import starter_sentences

pytestmark = pytest.mark.real

PROMPT, STRENGTH = "Yesterday I spent the afternoon", 2


def test_llama_cpp_writes_what_the_method_direction_writes(smollm2, llama, tmp_path):
    direction = {"concept": "cooking", "method": "direction", "strength": STRENGTH}
    with serving(SMOLLM2, tmp_path, dtype="float32", calibration_samples=1) as client:
        client.learn("cooking", *starter_sentences("cooking"))
        (file := tmp_path / "cooking.gguf").write_bytes(
            client.get("/concepts/cooking/export?format=gguf").content
        )
        ours = client.generate(direction, prompt=PROMPT, temperature=0, max_tokens=16)["choices"][0]["text"]

    def written(url):
        body = {"prompt": PROMPT, "temperature": 0, "max_tokens": 16}
        answer = httpx.post(f"{url}/completions", json=body, timeout=120, trust_env=False)
        return answer.json()["choices"][0]["text"]

    steering = ["--ctx-size", "2048", "--control-vector-scaled", f"{file}:{STRENGTH}"]
    with running("llama-server", "--model", smollm2, *steering, health="/health") as url:
        assert written(f"{url}/v1") == ours != written(llama)
