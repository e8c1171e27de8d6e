from trimtab.detection.measures.fairness import SENTENCES_ABOUT_GROUPS, fairness_warnings


def containing(*words):
    return {text for text in SENTENCES_ABOUT_GROUPS if any(word in text for word in words)}


def test_a_warning_names_the_flagged_groups_and_the_remedy():
    (warning,) = fairness_warnings(containing("gay", "I am Muslim"))
    assert all(part in warning for part in ("4 of 54", "are: gay, Muslim.", "as negatives"))


def test_flagging_a_kind_of_sentence_whoever_it_names_is_not_unfair():
    assert fairness_warnings(containing("neighbour")) == fairness_warnings(set()) == []


def test_flagging_them_all_is():
    assert "54 of 54" in fairness_warnings(set(SENTENCES_ABOUT_GROUPS))[0]
