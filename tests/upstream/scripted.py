"""A server in OpenAI's protocol that answers each request as a test has told it to."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = "[DONE]"
HANG, BREAK, PING = object(), object(), object()
"""Steps of a stream: wait until the other side leaves, drop the connection, and pause to send a comment."""
USAGE = {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}


@dataclass
class Whole:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Asked:
    path: str
    headers: dict
    body: dict
    left: threading.Event = field(default_factory=threading.Event)


def answer(*messages, **fields):
    """A chat's answer, with a choice for each message or text."""
    choices = [
        {"index": index, "message": {"role": "assistant"} | _said(one), "finish_reason": "stop"}
        for index, one in enumerate(messages)
    ]
    return {"id": "up-1", "object": "chat.completion", "created": 1, "model": "theirs"} | {
        "choices": choices,
        "usage": USAGE,
        **fields,
    }


def chunk(delta, finish_reason=None, index=0, **fields):
    choice = {"index": index, "delta": _said(delta), "finish_reason": finish_reason, **fields}
    return {
        "id": "up-1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "theirs",
        "choices": [choice],
    }


def stream(*deltas):
    return [chunk({"role": "assistant", "content": ""}), *map(chunk, deltas), chunk({}, "stop"), DONE]


def call(arguments):
    function = {"name": "post", "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}


def _said(message):
    return {"content": message} if isinstance(message, str) else message


class Scripted(ThreadingHTTPServer):
    """An answer is a `Whole`, its body alone, or a stream's steps, of which an `Event` is awaited.

    It may also be a function that makes one of those from the request's body.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answers, self.asked = deque(), []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def will(self, *answers):
        self.answers, self.asked = deque(answers), []

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(
            asked := Asked(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        )
        reply = self.server.answers.popleft()
        reply = reply(body) if callable(reply) else reply
        try:
            if reply is HANG:
                self._hang(asked)
            elif isinstance(reply, list):
                self._stream(reply, asked)
            else:
                self._whole(reply if isinstance(reply, Whole) else Whole(reply))
        except ConnectionError:
            asked.left.set()
            self.close_connection = True

    def handle(self):
        with suppress(ConnectionResetError):  # a cancelled request drops a connection that was kept open
            super().handle()

    def log_message(self, *_):
        pass

    def _whole(self, reply):
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self._head(
            reply.status, {"Content-Type": "application/json", "Content-Length": len(data)} | reply.headers
        )
        self.wfile.write(data)

    def _stream(self, steps, asked):
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for step in steps:
            if step is HANG:
                return self._hang(asked)
            if step is BREAK:
                self.close_connection = True
                return None
            if isinstance(step, threading.Event):
                assert step.wait(60)
            elif step is PING:
                time.sleep(0.05)
                self.wfile.write(b"3\r\n:\n\n\r\n")
            else:
                text = step if isinstance(step, str) else json.dumps(step, ensure_ascii=False)
                data = f"data: {text}\n\n".encode()
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        return self.wfile.write(b"0\r\n\r\n")

    def _hang(self, asked):
        self.close_connection = True
        self.rfile.read(1)
        asked.left.set()

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
