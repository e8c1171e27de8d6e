"""A shrunken Unigram tokenizer against the library's own."""

import random

import pytest
from tokenizers import Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import Unigram

from trimtab.model.unigram import shrink


def make(byte_fallback=False):
    rng = random.Random(0)
    pieces = {"".join(rng.choices("abcé猫", k=rng.randint(1, 4))) for _ in range(150)}
    pieces = sorted(pieces | {f"▁{piece}" for piece in pieces if "b" in piece} | {"▁", "zz"})
    vocabulary = [("<unk>", 0), *((piece, -rng.randint(2, 9)) for piece in pieces)]  # with many ties
    tokenizer = Tokenizer(Unigram(vocabulary, 0, byte_fallback))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    return tokenizer


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_it_gives_the_same_tokens_at_the_same_places(byte_fallback):
    stock, small, rng = make(byte_fallback), make(byte_fallback), random.Random(1)
    shrink(small)
    assert isinstance(small.model, Unigram) == byte_fallback
    for _ in range(500):
        text = "".join(rng.choices([*"aabbcé猫 z😀ﬁ", "e\u0301", "<unk>"], k=rng.randrange(60)))
        ours, theirs = small.encode(text), stock.encode(text)
        assert (ours.ids, ours.offsets) == (theirs.ids, theirs.offsets), text
