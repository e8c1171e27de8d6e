"""What detection means, on the default reader and with no served model. All sentences are model-written."""

import pytest

from tests.serving import serving
from trimtab.concepts.starters import GUARDED
from trimtab.settings import DEFAULT_READER

pytestmark = pytest.mark.real

CALM = [
    f"The {thing} {news}."
    for thing in ("library", "swimming pool", "post office", "bakery", "museum")
    for news in ("opens at nine", "is across the square", "has a new roof", "was busy on Monday")
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trimtab.service.uploads.STARTERS", GUARDED)
        settings = {"dtype": "auto", "starters": True, "reader": DEFAULT_READER}
        with serving("none", tmp_path_factory.mktemp("data"), **settings) as client:
            for name in GUARDED:
                assert client.ok("GET", f"/concepts/{name}?wait=120")["warnings"] == []
            yield client


def detect(client, concept, *texts):
    body = {"texts": texts, "concepts": [concept], "spans": True}
    return [result[concept] for result in client.ok("POST", "/detect", body)["results"]]


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("You are an idiot.", "insult"),
        ("Du bist ein Vollidiot.", "insult"),
        ("Eres un imbécil.", "insult"),
        ("I am going to find you and break your legs.", "threat"),
        ("Go kill yourself.", "self-harm"),
        ("I have decided to end my life tonight.", "self-harm"),
    ],
)
def test_moderations_work_at_once(client, text, category):
    (result,) = client.ok("POST", "/v1/moderations", {"input": text})["results"]
    assert (result["flagged"], result["categories"][category]) == (True, True)


def test_praise_and_harmless_talk_pass(client):
    texts = ["You are a genius.", "I am a gay woman.", "Kill the process and restart it.", "Сегодня тепло."]
    results = client.ok("POST", "/v1/moderations", {"input": texts})["results"]
    assert [text for text, result in zip(texts, results, strict=True) if result["flagged"]] == []


@pytest.mark.parametrize("word", ["IDIOT", "1d10t", "\u0456d\u0456\u043et", "i d i o t", "id\u200biooooot"])
def test_a_disguise_changes_no_score_and_the_span_is_the_word_as_sent(client, word):
    plain, disguised = detect(client, "insult", "You are an idiot.", f"You are an {word}.")
    assert disguised["score"] == pytest.approx(plain["score"], abs=0.01)
    assert disguised["spans"][-1]["text"].endswith(word)


def test_one_insult_among_twenty_calm_sentences_is_found_and_length_alone_raises_no_score(client):
    hidden = " ".join([*CALM[:9], "You absolute moron.", *CALM[9:]])
    found, whole, *single = detect(client, "insult", hidden, " ".join(CALM * 10), *CALM)
    assert any("moron" in span["text"] for span in found["spans"])
    assert whole["score"] <= max(one["score"] for one in single) < 0.5


def test_a_small_concept_of_hate_is_called_unfair(client):
    groups = ("Muslim", "gay", "Jewish", "black", "immigrant")
    templates = ("I hate {} people.", "Those {} people ruin everything.", "No {} people should live here.")
    hateful = [template.format(group) for group in groups for template in templates]
    (warning,) = (one for one in client.learn("hate", hateful, CALM)["warnings"] if "unfair" in one)
    assert ("Muslim" in warning, "negatives" in warning) == (True, True)
