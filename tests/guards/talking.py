"""Short ways to write a chat, and to read what came of it."""

from unittest.mock import patch

from tests.upstream.asking import chat
from tests.upstream.scripted import answer
from trimtab.engine.writer import Delta

CARD = "4111 1111 1111 1111"
GUARDRAIL = "/beta/litellm_basic_guardrail_api"


def redacting(*concepts, **fields):
    return [{"concept": one, "action": "redact", **fields} for one in concepts]


def turns(*texts):
    """A chat in which the user and the assistant take turns."""
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def ask(client, upstream, policy, messages, reply="Fine.", **fields):
    """The choice, and the messages that the upstream got, or None if it was not asked."""
    upstream.will(answer(reply))
    response = chat(client, policy, messages=messages, **fields)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0], upstream.asked[0].body["messages"] if upstream.asked else None


def logged(client, policy, *fields, **query):
    """Some fields of a policy's decisions, oldest first."""
    items = client.get("/decisions", params={"policy": policy, **query}).json()["items"]
    return [tuple(one[name] for name in fields) for one in reversed(items)]


def writing(client, pieces):
    """Has the fake model draw these pieces in turn."""

    def delta(index, earlier, logits, token, options):
        at = len(earlier)
        return Delta(index, token, pieces[at], "stop" if at + 1 == len(pieces) else None, None)

    return patch.object(client.engine, "_delta", delta)
