import random

import pytest
import tokenizers

from trimtab.engine.serving.choice import TextStream
from trimtab.model.checkpoint import read_checkpoint
from trimtab.model.tokenizer import Tokenizer


@pytest.fixture(scope="module")
def tokenizer(tiny_gpt2):
    return read_checkpoint(tiny_gpt2).info.tokenizer


def pieces(tokenizer, tokens, stop=()):
    stream, sent = TextStream(tokenizer, stop), []
    for token in tokens:
        sent.append(stream.push(token))
        if stream.stopped:
            break
    return [*sent, stream.flush()]


def test_a_character_split_over_tokens_is_sent_whole_as_soon_as_it_is_complete(tokenizer):
    assert pieces(tokenizer, tokenizer.encode("😀猫")) == ["", "", "", "😀", "", "", "猫", ""]


def test_a_character_cut_off_by_the_end_is_flushed_as_decoding_shows_it(tokenizer):
    assert "".join(pieces(tokenizer, tokenizer.encode("ok😀")[:-1])) == "ok\ufffd"


def test_a_stop_string_split_over_tokens_is_never_sent_and_a_false_start_is(tokenizer):
    sent = pieces(tokenizer, tokenizer.encode("XEXEN猫Z"), ["EN猫"])
    assert sent == ["X", "", "EX", "", "", "", "", "", ""]
    assert "".join(pieces(tokenizer, tokenizer.encode("XEN"), ["END"])) == "XEN"


@pytest.mark.parametrize("seed", range(5))
def test_any_tokens_stream_to_their_decoded_text_up_to_the_stop(tokenizer, seed):
    rng = random.Random(seed)
    for _ in range(200):
        tokens = tokenizer.encode("".join(rng.choices(["é", "😀", "猫", " cat", "a", "\ufffd"], k=12)))
        tokens = [rng.randrange(300) if rng.random() < 0.1 else token for token in tokens]
        text = tokenizer.decode(tokens)
        at = rng.randrange(len(text))
        stop = text[at : at + rng.randint(1, 4)]
        assert "".join(pieces(tokenizer, tokens)) == text
        assert "".join(pieces(tokenizer, tokens, [stop])) == text.split(stop)[0]


def test_a_llama_style_decoder_keeps_the_opening_space_and_survives_a_stray_byte():
    vocabulary = {"<s>": 0, "▁a": 1, "▁cat": 2, "<0x41>": 3, "<0xE4>": 4}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<s>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    steps = tokenizers.decoders
    backend.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", left=1)]
    )
    assert "".join(pieces(Tokenizer(backend, 0, frozenset()), [2, 3, 4, 2])) == " catA\ufffd cat"


def test_a_real_replacement_character_and_stray_bytes_are_sent_at_once(tokenizer):
    assert pieces(tokenizer, tokenizer.encode("\ufffd\ufffd")) == ["", "", "\ufffd"] * 2 + [""]
    opening, _, last = tokenizer.encode("猫")
    assert pieces(tokenizer, [last, opening, opening]) == ["\ufffd", "", "\ufffd", "\ufffd"]
