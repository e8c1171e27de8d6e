"""A stock network laid out as one of vLLM's workers has it, and the little of a worker that the plug-in uses.

Its tokens lie in one line, its layers return a bias too, a Llama's projections are fused, and a Llama's block
returns two parts. Each step has whole texts, so it needs no cache.
"""

from types import SimpleNamespace as Thing

import torch
from torch import nn
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from trimtab.plugin.worker import attach


class Fused(nn.Module):
    def __init__(self, *layers, sizes=None):
        super().__init__()
        self.parts = nn.ModuleList(layers)
        self.output_partition_sizes = sizes or [getattr(one, "nf", 0) or one.out_features for one in layers]

    def forward(self, x):
        return torch.cat([part(x) for part in self.parts], dim=1), None


def _attend(query, key, value, positions):
    """[heads, T, size] -> [T, heads * size]"""
    texts, places = (positions == 0).cumsum(0), torch.arange(len(positions))
    seen = (texts[:, None] == texts) & (places[:, None] >= places)
    output = nn.functional.scaled_dot_product_attention(query, key, value, seen, enable_gqa=True)
    return output.transpose(0, 1).flatten(1)


class Gpt2Block(nn.Module):
    def __init__(self, stock):
        super().__init__()
        self.ln_1, self.ln_2, self.attn, self.mlp = stock.ln_1, stock.ln_2, stock.attn, stock.mlp
        self.attn.c_attn, self.attn.c_proj = Fused(self.attn.c_attn, sizes=[32] * 3), Fused(self.attn.c_proj)
        self.mlp.c_fc, self.mlp.c_proj = Fused(self.mlp.c_fc), Fused(self.mlp.c_proj)

    def forward(self, hidden, positions):
        states = self.attn.c_attn(self.ln_1(hidden))[0].unflatten(1, (3, 4, 8)).permute(1, 2, 0, 3)
        hidden = hidden + self.attn.c_proj(_attend(*states, positions))[0]
        return hidden + self.mlp.c_proj(self.mlp.act(self.mlp.c_fc(self.ln_2(hidden))[0]))[0]


class AddNorm(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, hidden, residual):
        return self.norm(hidden) if residual is None else (self.norm(hidden + residual), hidden + residual)


class LlamaBlock(nn.Module):
    def __init__(self, stock):
        super().__init__()
        self.self_attn, self.mlp = attention, mlp = stock.self_attn, stock.mlp
        self.input_layernorm, self.second = (
            AddNorm(stock.input_layernorm),
            AddNorm(stock.post_attention_layernorm),
        )
        attention.qkv_proj = Fused(attention.q_proj, attention.k_proj, attention.v_proj)
        attention.o_proj, mlp.down_proj = Fused(attention.o_proj), Fused(mlp.down_proj)
        mlp.gate_up_proj = Fused(mlp.gate_proj, mlp.up_proj)
        del attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj, mlp.up_proj

    def forward(self, hidden, residual, positions, rotation):
        normed = self.input_layernorm(hidden, residual)
        z, residual = (normed, hidden) if residual is None else normed
        query, key, value = (
            self.self_attn.qkv_proj(z)[0].unflatten(1, (-1, 8)).transpose(0, 1).split([4, 2, 2])
        )
        query, key = apply_rotary_pos_emb(query[None], key[None], *rotation)
        z, residual = self.second(
            self.self_attn.o_proj(_attend(query[0], key[0], value, positions))[0], residual
        )
        gate, up = self.mlp.gate_up_proj(z)[0].chunk(2, dim=1)
        return self.mlp.down_proj(self.mlp.act_fn(gate) * up)[0], residual


class Network(nn.Module):
    def __init__(self, stock):
        super().__init__()
        self.lm_head, self.is_llama = stock.lm_head, hasattr(stock, "model")
        if self.is_llama:
            self.packed_modules_mapping = {
                "qkv_proj": ["q_proj", "k_proj", "v_proj"],
                "gate_up_proj": ["gate_proj", "up_proj"],
            }
            self.model = stock.model
            self.model.layers = nn.ModuleList(map(LlamaBlock, stock.model.layers))
        else:
            self.transformer = stock.transformer
            self.transformer.h = nn.ModuleList(map(Gpt2Block, stock.transformer.h))

    def forward(self, tokens, positions):
        if self.is_llama:
            hidden, residual = self.model.embed_tokens(tokens), None
            rotation = self.model.rotary_emb(hidden, positions[None])
            for block in self.model.layers:
                hidden, residual = block(hidden, residual, positions, rotation)
            return self.lm_head(self.model.norm(hidden + residual))
        hidden = self.transformer.wte(tokens) + self.transformer.wpe(positions)
        for block in self.transformer.h:
            hidden = block(hidden, positions)
        return self.lm_head(self.transformer.ln_f(hidden))


def model_config(folder, eager=True):
    return Thing(model=folder, revision=None, dtype=torch.float32, enforce_eager=eager)


class Worker:
    """Its runner puts a step's requests in the reverse of the scheduler's order, and pads the line."""

    def __init__(self, folder, stock, *, eager=True, second_runner=False, requests=4, **config):
        parallel = Thing(pipeline_parallel_size=1, prefill_context_parallel_size=1, use_ubatching=False)
        usual = {"speculative_config": None, "kv_transfer_config": None, "parallel_config": parallel}
        self.vllm_config = Thing(
            model_config=model_config(folder, eager),
            scheduler_config=Thing(max_num_seqs=requests, max_num_batched_tokens=64),
            load_config=Thing(load_format="auto"),
            additional_config={},
            **usual | config,
        )
        self.forward = network = Network(stock)
        self._method = "prepare_inputs" if second_runner else "_prepare_inputs"
        self.model_runner = Thing(get_model=lambda: network, device=torch.device("cpu"))
        if not second_runner:
            self.model_runner._bookkeeping_sync = self._keep_books
        setattr(self.model_runner, self._method, self._prepare)
        attach(self, rank=0, ranks=1)

    def _prepare(self, scheduled):
        batch = Thing(req_ids=list(reversed(scheduled.num_scheduled_tokens)))
        if self._method == "prepare_inputs":
            return batch
        self.model_runner.input_batch = batch
        return None

    def _keep_books(self):
        for generator in self.model_runner.input_batch.generators.values():
            generator.set_offset(generator.get_offset() - 4)

    @torch.inference_mode()
    def execute_model(self, scheduled):
        getattr(self.model_runner, self._method)(scheduled)
        texts = dict(reversed(scheduled.texts.items())) | {"padding": [0, 0]}
        line = [(token, at) for text in texts.values() for at, token in enumerate(text)]
        logits = self.forward(*torch.tensor(line).T)
        return dict(zip(texts, logits.split([len(text) for text in texts.values()]), strict=True))

    def step(self, texts, begun=None, finished=()):
        """The logits of `texts`, by request. `begun` has the new requests' encoded edits."""
        new = [
            Thing(req_id=request, sampling_params=Thing(extra_args=edit and {"trimtab": edit}))
            for request, edit in (begun or {}).items()
        ]
        counts = {request: len(text) for request, text in texts.items()}
        return self.execute_model(
            Thing(texts=texts, scheduled_new_reqs=new, finished_req_ids=finished, num_scheduled_tokens=counts)
        )
