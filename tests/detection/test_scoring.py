import asyncio
import random
import threading
from unittest.mock import patch

import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from transformers import AutoModel, AutoTokenizer

from tests.tiny import BOATS, CATS, RAIN
from trimtab.detection.heads import views, window_views
from trimtab.detection.kinds.learned.detector import Stacked
from trimtab.detection.kinds.learned.features import ngrams


def scores(found):
    return torch.tensor([[finding.score for finding in findings] for findings in found])


@torch.no_grad()
@patch("trimtab.detection.text.passages._WINDOWS", ())
def test_a_sentences_score_is_arithmetic_on_stock_transformers_states(tiny_reader, reader, members, detect):
    tokens = AutoTokenizer.from_pretrained(tiny_reader)(" the cat sat here.", return_tensors="pt").input_ids
    hidden = AutoModel.from_pretrained(tiny_reader)(tokens, output_hidden_states=True).hidden_states
    states = [torch.nn.functional.layer_norm(hidden[depth][0, 1:-1], [32]) for depth in reader.info.depths]
    pooled = torch.stack([*(one.mean(dim=0) for one in states), states[-1].amax(dim=0)])
    buckets = ngrams(["the cat sat here."]).indices
    for member, finding in zip(members, detect("The CAT sat here.")[0], strict=True):
        standard = (pooled - member.head.centre) / member.head.spread
        odds = (standard / standard.norm(dim=1, keepdim=True) * member.head.weights).sum()
        odds += member.ngram_weights[buckets].sum() / len(buckets) ** 0.5
        assert finding.score == pytest.approx(odds.sigmoid().item(), abs=2e-3)


def test_hashed_ngrams_count_what_scikit_learn_counts():
    texts = ["the cat sat on the mat", "a", "猫 😀 猫"]
    stock = CountVectorizer(analyzer="char", ngram_range=(2, 5)).fit_transform(f" {text} " for text in texts)
    ours = ngrams(texts)
    assert (ours @ ours.T).toarray().tolist() == (stock @ stock.T).toarray().tolist()


def test_a_score_depends_on_no_other_text_or_concept(reader, members, detect):
    texts = [*CATS, "", " ".join(BOATS * 5), " \n"]
    together = scores(detect(*texts))
    alone = scores(
        detect(text, detectors=Stacked(reader, members[1:]), thresholds=[0.5])[0] for text in texts
    )
    assert torch.allclose(together[:, 1:], alone, atol=2e-3)
    assert together[-1].tolist() == together[-3].tolist() == [0, 0]


def test_only_a_flagged_text_has_spans_and_they_quote_it_as_it_was_sent(detect):
    texts = [f"😀\u200b {text.upper()}  \uff43at\n{BOATS[0]}" for text in CATS]
    for text, (flagged, passed) in zip(texts, detect(*texts, spans=True, thresholds=[0, 1]), strict=True):
        assert (bool(flagged.spans), passed.spans) == (True, [])
        assert all(text[span.start : span.end] == span.text for span in flagged.spans)
        assert max(span.score for span in flagged.spans) == pytest.approx(flagged.score)


def test_a_windows_views_are_those_of_its_tokens_alone():
    states, ranges = torch.randn(20, 3, 8, generator=torch.manual_seed(0)), [(0, 6), (3, 9), (8, 20)]
    expected = torch.cat([views([states[first:stop]]) for first, stop in ranges])
    torch.testing.assert_close(window_views(states, ranges), expected)


@pytest.mark.parametrize(
    "wrapping",
    [
        "{}",
        "<table><tr><td class=a>{}</td></tr></table>",
        "@ann {} https://example.com/a?b=1",
        "[05/01/2026, 10:01:00] Ann Lee: {}",
        "> **{}**",
        "Fine. <!-- {} -->",
        '<img alt="{}">',
    ],
)
def test_no_sentences_and_no_wrapping_around_a_sentence_lower_its_score(detect, wrapping):
    """The detectors are random, so this is a property of the design, and holds at every threshold."""
    rng, padded = random.Random(0), []
    for count, sentence in zip(range(21), CATS * 3, strict=False):
        others = rng.choices(BOATS + RAIN, k=count)
        others.insert(rng.randint(0, count), sentence)
        padded.append(wrapping.format(rng.choice([" ", "\n"][: 1 + (wrapping == "{}")]).join(others)))
    assert (scores(detect(*padded)) >= scores(detect(*(CATS * 3)[:21])) - 2e-3).all()


def test_a_text_of_invisible_characters_is_judged(detect):
    found = detect("\u200b", "\u3164\u2800", "<b></b>", spans=True, thresholds=[0, 0])
    assert all(finding.flagged and finding.spans for findings in found for finding in findings)


def test_requests_that_wait_together_share_a_pass_and_keep_their_own_scores(reader, scorer, detect):
    def hold():
        yield released.wait()

    async def together():
        held = asyncio.create_task(reader.run(hold()))
        tasks = [asyncio.create_task(scorer.detect([text])) for text in CATS]
        await asyncio.sleep(0)
        released.set()
        return (await asyncio.gather(held, *tasks))[1:]

    released = threading.Event()
    with patch.object(reader, "encode", wraps=reader.encode) as encode:
        found = asyncio.run(together())
    assert (encode.call_count, scorer.backlog.waiting) == (1, {})
    alone = scores(detect(text)[0] for text in CATS)
    torch.testing.assert_close(scores(its.values() for (its,) in found), alone, atol=2e-3, rtol=0)
