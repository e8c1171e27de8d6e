"""Requests to a server whose policies are answered by the upstream."""

import json

KEY = "sk-upstream/SECRET"
HELLO = [{"role": "user", "content": "Hello."}]
CHAT = "/v1/chat/completions"


def chat(client, policy="guarded", **fields):
    return client.post(CHAT, json={"model": policy, "messages": HELLO} | fields)


def events(response):
    """A stream's chunks, which must end with `[DONE]`."""
    *found, done, rest = (event.removeprefix("data: ") for event in response.text.split("\n\n"))
    assert (response.status_code, done, rest) == (200, "[DONE]", ""), response.text
    return [json.loads(event) for event in found]


def said(chunks, index=0):
    """A choice's content and finish reason."""
    own = [one for chunk in chunks for one in chunk.get("choices", ()) if one["index"] == index]
    return "".join(one["delta"].get("content") or "" for one in own), own[-1]["finish_reason"]


def error(response):
    return response.status_code, response.json()["error"]["code"]
