"""Schemathesis sends requests made from the OpenAPI document, and checks the answers against it."""

import re
import subprocess
import sys
from pathlib import Path

from tests.fakes import FAKE
from tests.serving import serving
from tests.tiny import CATS, RAIN

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,ignored_auth"
)
# No request waits for its job. Four routes share most fields with /generate, and are only fuzzed.
CONFIG = """
[parameters]
"query.wait" = 0

[[operations]]
include-path = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/policies/{name}"]
phases.coverage.enabled = false
"""


def test_no_request_gets_a_500_or_an_answer_outside_the_schema(postgres, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with serving(FAKE, tmp_path, database_url=postgres.new_database(), max_queued_jobs=2) as client:
        for name, positives in (("football", CATS), ("man", CATS), ("woman", RAIN)):
            client.learn(name, positives)
        client.use_key(client.keys.create("tests", "manage"))
        command = [Path(sys.executable).with_name("st"), "run", f"{client.base_url}/openapi.json"]
        command += ["--header", f"Authorization: {client.headers['Authorization']}", "--checks", CHECKS]
        command += [
            "--seed",
            "1",
            "--max-examples",
            "15",
            "--phases",
            "examples,coverage,fuzzing",
            "--no-color",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr
    assert int(re.search(r"(\d+) generated", result.stdout)[1]) > 500
