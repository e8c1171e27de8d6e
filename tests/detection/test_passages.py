import torch

from trimtab.detection.text.passages import Passages, windows


def test_passages_stay_within_their_text_and_their_length():
    passages = Passages.every(torch.tensor([10, 10, 60, 60, 10]), torch.zeros(5).bool(), torch.tensor([2, 3]))
    ranges = list(zip(passages.first.tolist(), passages.stop.tolist(), strict=True))
    assert ranges == [(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (3, 5), (4, 5)]
    assert passages.counts.tolist() == [3, 4]


def test_only_a_sentence_alone_or_with_its_asides_counts_in_full():
    passages = Passages.every(torch.full([3], 5), torch.tensor([True, False, False]), torch.tensor([3]))
    assert passages.counted(torch.zeros(6, 1))[:, 0].tolist() == [-2, 0, -2, 0, -2, 0]
    of_windows = torch.tensor([[5.0], [5], [-torch.inf]])
    assert passages.counted(torch.zeros(6, 1), of_windows)[:, 0].tolist() == [3, 0, -2, 3.5, -2, 0]


def test_every_short_phrase_lies_whole_in_a_window():
    for length in range(7, 65):
        found = windows(length)
        assert all(0 <= first < stop <= length for first, stop in found)
        assert all(any(first <= at and at + 4 <= stop for first, stop in found) for at in range(length - 3))
