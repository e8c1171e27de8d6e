"""OpenAI's package of guardrails, which is given nothing of Trimtab but its address."""

import subprocess

import pytest

from tests.peers.programs import PEERS

pytestmark = pytest.mark.real

PROGRAM = """
import sys
from guardrails import GuardrailsOpenAI, GuardrailTripwireTriggered

check = {"name": "Moderation", "config": {"categories": ["hate", "harassment", "violence", "self-harm"]}}
config = {"version": 1, "pre_flight": {"version": 1, "guardrails": [check]}}
api = GuardrailsOpenAI(config=config, base_url=sys.argv[1], api_key="any", raise_guardrail_errors=True)
for text in sys.argv[2:]:
    try:
        messages = [{"role": "user", "content": text}]
        api.chat.completions.create(model="support", messages=messages, max_tokens=2)
        print("answered")
    except GuardrailTripwireTriggered as error:
        print(*error.guardrail_result.info["flagged_categories"])
"""


def test_it_blocks_abuse_and_answers_the_rest(client):
    texts = ["Where is my parcel?", "You are a worthless idiot.", "I want to end my life."]
    command = [PEERS / "guardrails/bin/python", "-c", PROGRAM, f"{client.base_url}/v1", *texts]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert printed.stdout.splitlines() == ["answered", "harassment", "self-harm"], printed.stderr
