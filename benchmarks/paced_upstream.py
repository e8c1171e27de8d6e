"""An upstream that streams tokens at a steady pace. A request brings the tokens, in its field `script`."""

import asyncio
import json
import sys

TOKENS_A_SECOND = 50


def event(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "paced"}
    return f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n".encode()


async def answer(reader, writer):
    def send(data):
        writer.write(b"%x\r\n%b\r\n" % (len(data), data))

    loop = asyncio.get_running_loop()
    while head := await reader.readline():
        head += await reader.readuntil(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        script, started = json.loads(await reader.readexactly(length))["script"], loop.time()
        writer.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        for count, token in enumerate(script, 1):
            await asyncio.sleep(started + count / TOKENS_A_SECOND - loop.time())
            send(event({"content": token}))
        send(event({}, "stop") + b"data: [DONE]\n\n")
        send(b"")
    writer.close()


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
