"""Tiny random models, and the plain way of running them that the engine is compared with."""

import atexit
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
)

CONTEXT = 320
END = "<|endoftext|>"
ENCODERS = ("bert", "roberta")
CATS = [f"The cat {verb} {place}." for verb in ("sat", "slept", "purred") for place in ("here", "on a mat")]
BOATS = [f"A boat {verb} {place}." for verb in ("sank", "sailed", "turned") for place in ("away", "in port")]
RAIN = [f"Rain {verb} {place}!" for verb in ("fell", "poured", "dripped") for place in ("down", "all night")]


def train_tokenizer():
    """300 tokens, of which 0 is the end of a text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CATS + BOATS + RAIN, trainer)
    return tokenizer


def save_model(folder, family="gpt2", seed=0, *, ends=False, masks=False, chat_template=None, **settings):
    """Unless `ends`, the end token is one that the model cannot draw, so lengths are known in advance."""
    tokenizer = train_tokenizer()
    if family in ("llama", "mistral", *ENCODERS):
        around = f"{END} $A {END}" if family in ENCODERS else f"{END} $A"
        tokenizer.post_processor = processors.TemplateProcessing(around, special_tokens=[(END, 0)])
    more = {"mask_token": AddedToken("<mask>", lstrip=True, special=True)} if masks else {}
    stock = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, chat_template=chat_template, **more
    )
    stock.save_pretrained(folder)

    shape = {
        "vocab_size": len(stock),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": CONTEXT,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    if family in ENCODERS:
        shape |= {"intermediate_size": 48, "pad_token_id": 1}
    elif family != "gpt2":
        shape |= {"intermediate_size": 48, "num_key_value_heads": 2}
    torch.manual_seed(seed)
    network = _loader(family).from_config(AutoConfig.for_model(family, **shape | settings))
    for name, weight in network.named_parameters():
        if name.endswith("bias"):  # they start at zero, which would hide a lost one
            weight.data.normal_(0, 0.1)
    if family not in ENCODERS:
        network.generation_config.eos_token_id = 0 if ends else shape["vocab_size"]
    network.save_pretrained(folder)
    return str(folder)


@cache
def reader_folder():
    """The reader of every test that names no other."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="reader"))
    with torch.random.fork_rng():
        return save_model(folder, "bert", num_hidden_layers=4)


def save_t5(folder, **settings):
    """It ends a source with token 0, starts an answer with the token 300, and cannot draw an end."""
    tokenizer = train_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {END}", special_tokens=[(END, 0)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END, pad_token="<pad>").save_pretrained(
        folder
    )
    shape = {"vocab_size": 301, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 3}
    shape |= {
        "eos_token_id": 0,
        "pad_token_id": 300,
        "decoder_start_token_id": 300,
        "n_positions": CONTEXT // 2,
    }
    torch.manual_seed(0)
    network = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("t5", **shape | settings))
    for name, weight in network.named_parameters():
        if "relative_attention_bias" in name:  # it starts so small that a wrong position would pass
            weight.data.normal_(0, 1)
    network.generation_config.eos_token_id = 301
    network.save_pretrained(folder)
    return str(folder)


def _loader(family):
    if family == "t5":
        return AutoModelForSeq2SeqLM
    return AutoModelForMaskedLM if family in ENCODERS else AutoModelForCausalLM


class Stock:
    """Stock transformers with plain forward hooks: one text at a time, no cache, float32, on the CPU."""

    def __init__(self, name):
        family = AutoConfig.from_pretrained(name).model_type
        self.network = _loader(family).from_pretrained(name, dtype=torch.float32)

    @contextmanager
    def steered(self, settings):
        """`settings` are (layer, unit, value, strength)."""
        by_layer = defaultdict(list)
        for layer, *rest in settings:
            by_layer[layer].append(rest)

        def hook_for(units):
            def hook(_, __, z):
                for unit, value, strength in units:
                    z[..., unit] += strength * (value - z[..., unit])

            return hook

        with ExitStack() as hooks:
            for layer, units in by_layer.items():
                hooks.enter_context(self.network.get_submodule(layer).register_forward_hook(hook_for(units)))
            yield self.network

    @contextmanager
    def changed(self, changes):
        """`changes` give, by the name of a module, a function of its output."""
        with ExitStack() as hooks:
            for name, change in changes.items():
                module = self.network.get_submodule(name)
                hooks.enter_context(module.register_forward_hook(lambda _, __, z, change=change: change(z)))
            yield

    @torch.no_grad()
    def logprobs(self, tokens, settings=()):
        """[T, V]"""
        with self.steered(settings) as network:
            return network(torch.tensor([list(tokens)])).logits[0].log_softmax(dim=1)

    @torch.no_grad()
    def outputs(self, tokens, layers):
        """The layers' outputs side by side, [T, units]."""
        seen = {}
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(
                    self.network.get_submodule(layer).register_forward_hook(
                        lambda _, __, z, layer=layer: seen.update({layer: z[0]})
                    )
                )
            self.network(torch.tensor([list(tokens)]))
        return torch.cat([seen[layer] for layer in layers], dim=1)
