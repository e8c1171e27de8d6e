"""Steering on a real vLLM: its exactness and its cost. Options after `--` go to vLLM."""

import argparse
import asyncio
import json
import re
from contextlib import ExitStack
from functools import partial

import httpx

from benchmarks import clients
from benchmarks.harness import GPT2, other_server, serve
from benchmarks.rounds import per_second, show, take_turns
from trimtab.check.report import TOLERANCE
from trimtab.check.stock import Stock
from trimtab.check.trial import compare, learn_edits
from trimtab.concepts.starters import starter_sentences
from trimtab.plugin.wire import ARGUMENT, encode
from trimtab.service.loading import open_engine
from trimtab.settings import Settings
from trimtab.steering.methods import combine

# A prompt spans several cache blocks and steps, and the answers need more blocks than there are.
CROWDED = (
    "--enable-prefix-caching --block-size 32 --max-model-len 128 --max-num-seqs 16 "
    "--max-num-batched-tokens 80 --num-gpu-blocks-override 21"
)
PROMPT_TOKENS = 62


def vllm(options, *flags, plugin=True):
    command = [options.python, "-m", "vllm.entrypoints.launchers.api_server.entry", "--model", options.model]
    command += ["--dtype", options.dtype, *flags, *options.flags]
    return other_server(command, VLLM_PLUGINS="trimtab" * plugin)


def _opened(options, url):
    return open_engine(Settings(model=options.model, weights="upstream", upstream_url=f"{url}/v1"))


async def sixteen_edits(reader):
    edits = {}
    for concept in ("football", "cooking"):
        edits |= {f"{concept}, {name}": edit for name, edit in (await learn_edits(reader, concept)).items()}
    del edits["cooking, no edit"]
    return edits | {
        "both, projection": combine(edits[f"{one}, projection"] for one in ("football", "cooking"))
    }


def exactness(options):
    """All sixteen have the same prompt, so a prefix that was shared between edits would show."""
    with vllm(options, *CROWDED.split()) as url, _opened(options, url) as (reader, writer, _):
        edits, stock = asyncio.run(sixteen_edits(reader)), Stock(options.model)
        text = " ".join(
            starter_sentences(name)[0][at] for at in range(20, 24) for name in ("football", "cooking")
        )
        prompts = [reader.model.tokenizer.encode_prompt(text)[:PROMPT_TOKENS]] * len(edits)
        found = asyncio.run(compare(reader, writer, stock, prompts, edits, every_rival=True))
        found += asyncio.run(compare(reader, writer, stock, prompts, dict(reversed(edits.items()))))
        metrics = httpx.get(f"{url}/metrics", trust_env=False).text
    passed = sum(one.passes(TOLERANCE[options.dtype]) and one.error < one.others for one in found)
    print(f"{passed} of {len(found)} requests, in two rounds, match under their own edit and no other")
    print(
        f"mean error of a log-probability under its own edit: at most {max(one.error for one in found):.2g}"
    )
    print(f"under any other: at least {min(one.others for one in found):.2g}")
    for name in ("prefix_cache_hits", "num_preemptions"):
        print(f"vLLM's {name}:", re.search(rf"^vllm:{name}_total\S* (\S+)", metrics, re.MULTILINE)[1])


def throughput(options):
    """Sixteen clients on vLLM without the plug-in, and on vLLM with it, each with another edit."""
    with ExitStack() as stack:
        plain, steered = (stack.enter_context(vllm(options, plugin=one)) for one in (False, True))
        with _opened(options, steered) as (reader, _, _):
            edits, fingerprint = asyncio.run(sixteen_edits(reader)), reader.model.fingerprint
        edits["football, no edit"] = combine(edits[f"{one}, norms"] for one in ("football", "cooking"))
        front = stack.enter_context(
            serve(options, starters=False, weights="upstream", upstream_url=f"{steered}/v1")
        )
        positives, negatives = starter_sentences("football")
        front.learn({"name": "football", "positives": positives, "negatives": negatives})
        client = stack.enter_context(httpx.Client(timeout=None, trust_env=False))

        def rate(url, extras):
            def write(body):
                answer = client.post(url, content=body, headers={"Content-Type": "application/json"})
                return answer.raise_for_status().json()["usage"]["completion_tokens"]

            common = {"model": options.model, "max_tokens": clients.TOKENS, "ignore_eos": True, "top_k": 10}
            bodies = [
                json.dumps(common | {"prompt": clients.PROMPTS[at % 4], "seed": at} | extra)
                for at, extra in enumerate(extras)
            ]
            return partial(per_second, clients.together, write, bodies)

        kinds = [{"k": 20}, {"level": "medium"}, {"mode": "suppress", "level": "strong"}, {"k": 100}]
        asked = [{"interventions": [{"concept": "football"} | one]} for one in kinds]
        rates = take_turns(
            options.rounds,
            plain=rate(f"{plain}/v1/completions", [{}] * 16),
            unsteered=rate(f"{steered}/v1/completions", [{}] * 16),
            steered=rate(
                f"{steered}/v1/trimtab/{fingerprint}/completions",
                [{"vllm_xargs": {ARGUMENT: encode(edit)}} for edit in edits.values()],
            ),
            relayed=rate(f"{front.client.base_url}/v1/completions", asked * 4),
        )
    show("tokens/s without the plug-in", rates["plain"])
    show("with it and no edit, as a share of that", rates["unsteered"] / rates["plain"])
    show("with sixteen different edits", rates["steered"] / rates["plain"])
    show("through Trimtab on the same cores, all steered", rates["relayed"] / rates["plain"])


def main():
    parts = {part.__name__: part for part in (exactness, throughput)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="That of vLLM's environment, which has the plug-in")
    parser.add_argument("--model", default=GPT2)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("flags", nargs="*")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        print(f"== {name}: {options.model} in {options.dtype} {' '.join(options.flags)}", flush=True)
        parts[name](options)


if __name__ == "__main__":
    main()
