"""A server with the plug-in's routes and vLLM's protocol for completions. A tiny engine writes its text."""

import json
import threading
from contextlib import closing, contextmanager

import torch
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from tests.driving import eventually, open_engine
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Options
from trimtab.plugin.routes import add_routes
from trimtab.plugin.wire import FORMAT, decode


@contextmanager
def like_vllm(folder):
    """Give the app. It has its `url` and the bodies that it was `asked`, and `cut` breaks streams off."""
    app = FastAPI()
    app.asked, app.cut = [], False

    async def completions(request: Request):
        app.asked.append(body := await request.json())
        text, prompt = body.get("vllm_xargs", {}).get("trimtab"), body["prompt"]
        bias = tuple((int(token), value) for token, value in (body.get("logit_bias") or {}).items())
        sampling = Sampling(temperature=body["temperature"], top_k=body.get("top_k", 0), logit_bias=bias)
        generation = engine.generate(
            model.tokenizer.encode_prompt(prompt) if isinstance(prompt, str) else prompt,
            text and decode(text, model, torch.float32),
            Options(body["max_tokens"], body.get("seed", 0), sampling, logprobs=body.get("logprobs")),
        )

        async def events():
            with closing(generation):
                async for delta in generation:
                    yield f"data: {json.dumps({'choices': [_choice(delta)]})}\n\n"
                    if app.cut:
                        return
            yield "data: [DONE]\n\n"

        if body.get("stream"):
            return StreamingResponse(events(), media_type="text/event-stream")
        text = "".join([delta.text async for delta in generation])
        return {"choices": [{"index": 0, "text": text, "finish_reason": "length"}]}

    add_routes(app, {"completions": completions})
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none"))
    with open_engine(folder) as engine:
        model = engine.model
        app.state.trimtab = {"format": FORMAT, "model": "theirs", "fingerprint": model.fingerprint}
        app.state.trimtab |= {"context": 200, "dtype": "float32", "version": "0"}
        (thread := threading.Thread(target=server.run)).start()
        try:
            eventually(lambda: server.started)
            app.url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/v1"
            yield app
        finally:
            server.should_exit = True
            thread.join()


def _choice(delta):
    choice = {
        "index": 0,
        "text": delta.text,
        "token_ids": [delta.token],
        "finish_reason": delta.finish_reason,
    }
    if not delta.logprobs:
        return choice
    top = {
        f"token_id:{token}": value
        for token, value in ((delta.token, delta.logprobs.drawn), *delta.logprobs.top)
    }
    return choice | {"logprobs": {"token_logprobs": [delta.logprobs.drawn], "top_logprobs": [top]}}
