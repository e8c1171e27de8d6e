"""Random weights in real models' shapes, for a machine with no network."""

import tempfile
from contextlib import contextmanager

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

SHAPES = {"gpt2": {}, "gpt2-large": {"n_embd": 1280, "n_layer": 36, "n_head": 20}}


def save_tokenizer(folder, vocabulary, **special):
    """Its words are "a" and the numbers of their tokens."""
    words = {str(token): token for token in range(1, vocabulary)} | {"a": 0}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)


@contextmanager
def random_model(shape):
    """The folder of a model that never ends a text."""
    config = GPT2Config(**SHAPES[shape])
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizer(folder, config.vocab_size, eos_token="50256")
        torch.manual_seed(0)
        network = GPT2LMHeadModel(config)
        network.generation_config.eos_token_id = config.vocab_size
        network.save_pretrained(folder)
        del network
        yield folder


@contextmanager
def random_classifier():
    """The folder of a classifier in the shape of `unitary/toxic-bert`."""
    config = BertConfig(num_labels=6, problem_type="multi_label_classification")
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizer(folder, config.vocab_size, pad_token="a")
        torch.manual_seed(0)
        BertForSequenceClassification(config).save_pretrained(folder)
        yield folder
