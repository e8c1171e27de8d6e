import pytest
import torch

from trimtab.detection.passages import Passages


def ranges(passages):
    return list(zip(passages.first.tolist(), passages.stop.tolist(), strict=True))


def test_passages_stay_within_their_text_and_their_length():
    passages = Passages.every(torch.tensor([10, 10, 60, 60, 10]), torch.tensor([2, 3]))
    assert ranges(passages) == [(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (3, 5), (4, 5)]
    assert ranges(passages.tiling()) == [(0, 2), (2, 3), (3, 5)]
    assert (passages.counts.tolist(), passages.tiling().counts.tolist()) == ([3, 4], [1, 2])


def test_a_text_never_scores_above_its_highest_passage():
    random = torch.manual_seed(0)
    counts = torch.randint(1, 30, [200], generator=random)
    passages = Passages.every(torch.randint(1, 65, [counts.sum()], generator=random), counts)
    odds = 4 * torch.randn(len(passages.first), 3, generator=random)
    assert (passages.pool(odds) <= torch.segment_reduce(odds, "max", lengths=passages.counts) + 1e-5).all()


@pytest.mark.parametrize("sentences", [1, 20, 500])
def test_length_alone_raises_no_score_and_hides_no_clear_sentence(sentences):
    passages = Passages.every(torch.full([sentences], 15), torch.tensor([sentences]))
    odds = torch.full([len(passages.first), 1], -3.0)
    assert passages.pool(odds).item() == pytest.approx(-3)
    odds[0] = 4
    assert passages.pool(odds).item() > 3
