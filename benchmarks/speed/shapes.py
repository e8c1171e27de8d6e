"""Random weights in GPT-2's shapes, for a machine with no network."""

import tempfile
from contextlib import contextmanager

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

SHAPES = {"gpt2": {}, "gpt2-large": {"n_embd": 1280, "n_layer": 36, "n_head": 20}}
_NARROW = {"narrow": {"n_embd": 16, "n_head": 2}}


def save_tokenizer(folder, vocabulary):
    """Its words are "a" and the numbers of their tokens."""
    words = {str(token): token for token in range(1, vocabulary)} | {"a": 0}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="50256").save_pretrained(folder)


@contextmanager
def random_model(shape):
    """The folder of a model that never ends a text."""
    config = GPT2Config(**(SHAPES | _NARROW)[shape])
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizer(folder, config.vocab_size)
        torch.manual_seed(0)
        network = GPT2LMHeadModel(config)
        network.generation_config.eos_token_id = config.vocab_size
        network.save_pretrained(folder)
        del network
        yield folder
