import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from transformers import AutoModel, AutoTokenizer

from tests.tiny import BOATS, CATS
from trimtab.detection.detector import Detectors
from trimtab.detection.features import ngrams


def scores(found):
    return torch.tensor([[finding.score for finding in findings] for findings in found])


@torch.no_grad()
def test_a_sentences_score_is_arithmetic_on_stock_transformers_states(tiny_reader, encoder, members, detect):
    tokens = AutoTokenizer.from_pretrained(tiny_reader)(" the cat sat here.", return_tensors="pt").input_ids
    hidden = AutoModel.from_pretrained(tiny_reader)(tokens, output_hidden_states=True).hidden_states
    states = [torch.nn.functional.layer_norm(hidden[depth][0, 1:-1], [32]) for depth in encoder.info.depths]
    views = torch.stack([*(one.mean(dim=0) for one in states), states[-1].amax(dim=0)])
    buckets = ngrams(["the cat sat here."]).indices
    for member, finding in zip(members, detect("The CAT sat here.")[0], strict=True):
        standard = (views - member.centre) / member.spread
        odds = (standard / standard.norm(dim=1, keepdim=True) * member.weights).sum()
        odds += member.ngram_weights[buckets].sum() / len(buckets) ** 0.5
        assert finding.score == pytest.approx(odds.sigmoid().item(), abs=2e-3)


def test_hashed_ngrams_count_what_scikit_learn_counts():
    texts = ["the cat sat on the mat", "a", "猫 😀 猫"]
    stock = CountVectorizer(analyzer="char", ngram_range=(2, 5)).fit_transform(f" {text} " for text in texts)
    ours = ngrams(texts)
    assert (ours @ ours.T).toarray().tolist() == (stock @ stock.T).toarray().tolist()


def test_a_score_depends_on_no_other_text_or_concept(members, detect):
    texts = [*CATS, "", " ".join(BOATS * 5), "\u200b"]
    together = scores(detect(*texts))
    alone = scores(detect(text, detectors=Detectors(members[1:]), thresholds=[0.5])[0] for text in texts)
    assert torch.allclose(together[:, 1:], alone, atol=2e-3)
    assert together[-1].tolist() == together[-3].tolist() == [0, 0]


def test_only_a_flagged_text_has_spans_and_they_quote_it_as_it_was_sent(detect):
    texts = [f"😀\u200b {text.upper()}  \uff43at\n{BOATS[0]}" for text in CATS]
    for text, (flagged, passed) in zip(texts, detect(*texts, spans=True, thresholds=[0, 1]), strict=True):
        assert (bool(flagged.spans), passed.spans) == (True, [])
        assert all(text[span.start : span.end] == span.text for span in flagged.spans)
        assert max(span.score for span in flagged.spans) == pytest.approx(flagged.score)
