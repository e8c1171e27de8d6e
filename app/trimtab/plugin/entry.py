"""The two entry points that vLLM loads. Neither does anything unless VLLM_PLUGINS names `trimtab`."""

import asyncio
from functools import wraps
from typing import Any
from uuid import uuid4

import vllm
from fastapi import FastAPI

from trimtab.model.checkpoint import read_checkpoint
from trimtab.plugin.admission import admit
from trimtab.plugin.routes import add_routes, check_steering
from trimtab.plugin.wire import ARGUMENT, FORMAT
from trimtab.plugin.worker import attach, source_of


def register() -> None:
    """Wrap a worker's loading of its model, and the making of a request. vLLM calls it in every process."""
    if Routes.name not in (vllm.envs.VLLM_PLUGINS or ()):
        return
    from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
    from vllm.exceptions import VLLMValidationError
    from vllm.v1.engine.input_processor import InputProcessor
    from vllm.v1.worker.gpu_worker import Worker  # the CPU's worker is a subclass

    if hasattr(Worker, "has_trimtab"):
        return
    load_model, process_inputs = Worker.load_model, InputProcessor.process_inputs

    @wraps(load_model)
    def load_and_attach(worker: Any, **options: Any) -> None:
        load_model(worker, **options)
        attach(worker, get_tensor_model_parallel_rank(), get_tensor_model_parallel_world_size())

    @wraps(process_inputs)
    def process_and_admit(processor: Any, *args: Any, **kwargs: Any) -> Any:
        request = process_inputs(processor, *args, **kwargs)
        try:
            admit(request, processor.model_config)
        except ValueError as error:
            raise VLLMValidationError(f"The edit is refused: {error}.", parameter="vllm_xargs") from error
        return request

    Worker.load_model, Worker.has_trimtab = load_and_attach, lambda _: True
    InputProcessor.process_inputs = process_and_admit


class Routes:
    """vLLM's `EndpointPlugin`."""

    name = "trimtab"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        from vllm.entrypoints.openai.chat_completion.api_router import create_chat_completion
        from vllm.entrypoints.openai.completion.api_router import create_completion

        add_routes(app, {"completions": create_completion, "chat/completions": create_chat_completion})

    async def init_state(self, engine: Any, state: Any, _: object) -> None:
        async def predict(edit: str | None) -> object:
            params = vllm.SamplingParams(temperature=0, max_tokens=1, logprobs=5, extra_args={ARGUMENT: edit})
            prompt = {"type": "token", "prompt_token_ids": [1, 2, 3, 4]}
            return [one.outputs[0].logprobs async for one in engine.generate(prompt, params, uuid4().hex)]

        await engine.collective_rpc("has_trimtab")  # which fails if any worker lacks the plug-in
        config = engine.model_config
        model = (await asyncio.to_thread(read_checkpoint, *source_of(config))).info
        await check_steering(model, predict)
        state.trimtab = {
            "format": FORMAT,
            "model": model.name,
            "fingerprint": model.fingerprint,
            "context": config.max_model_len,
            "dtype": str(config.dtype).removeprefix("torch."),
            "version": vllm.__version__,
        }
