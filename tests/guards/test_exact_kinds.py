"""Terms, patterns and entities: what they find, what they leave alone, and that they work as any concept."""

import random
from unittest.mock import patch

import pytest
import torch
from stdnum import luhn
from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline

from tests.guards.talking import CARD, writing
from tests.serving import problem, serving
from trimtab.detection.kinds.pattern import Pattern

TERMS = [
    "Contoso",
    "Northwind Bank",
    "cunt",
    "ass",
    "penis",
    "hell",
    "god",
    "C++",
    "AT&T",
    "Société Générale",
]
TERMS += ["Сбербанк", "招商银行", "\N{AUBERGINE}", "Barclays", "fail", "sos", "Acme Inc."]
TERMS.insert(0, "Marks & Spencer")
TAGGED = "".join(chr(0xE0000 + ord(letter)) for letter in "Contoso")
GITHUB, AWS = "ghp_" + "a1B2" * 9, "AKIA" + "Q7" * 8
PRIVATE_KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIB\nAAAA\n-----END RSA PRIVATE KEY-----"


def spans(client, concept, text):
    body = {"texts": [text], "concepts": [concept], "spans": True}
    found = client.ok("POST", "/detect", body)["results"][0][concept]
    assert (found["score"], found["flagged"]) == (bool(found["spans"]),) * 2
    assert all(text[one["start"] : one["end"]] == one["text"] for one in found["spans"])
    return [one["text"] for one in found["spans"]]


def upload(client, **fields):
    return client.post("/concepts?wait=60", json={"name": "some"} | fields)


@pytest.fixture(scope="module", autouse=True)
def _terms(client):
    assert upload(client, name="listed", terms=TERMS).json()["kind"] == "terms"


@pytest.mark.parametrize(
    "term",
    [
        *TERMS[:-1], "CONTOSO", "c0nt0s0", "Cöntösö", "Contoooooso", "C o n t o s o", "c.o.n.t.o.s.o",
        "Con*toso", "C\u043ent\u043es\u043e", "\uff23on\uff54oso", "Con\u200btoso",
        "Con\u3164toso", "Con<b>to</b>so", "Con**to**so", "&#67;ontoso", r"Cont\u006fso", TAGGED, "Con toso",
        "BarcIays", "a$$", "c u n t", "northwind     bank", "Northwind\nBank", "NorthwindBank",
        "north-wind bank", "N0rthw1nd B4nk", "societe generale",
        "СБЕРБАНК", "招 商 银 行", "AT & T", "acme inc",
        "Marks and Spencer", "Barclay's",
    ],
)  # fmt: skip
def test_a_term_is_found_through_its_disguises(client, term):
    assert spans(client, "listed", f"Well, what of {term}, then?") == [term]


@pytest.mark.parametrize(
    "text",
    ["Contoso's", "@Contoso!", "#ILoveContoso", "Contoso365", "my_Contoso_id", "用Contoso吧", r"a\nContoso"],
)
def test_a_term_ends_where_its_word_does(client, text):
    assert spans(client, "listed", text) == ["Contoso"]


@pytest.mark.parametrize(
    "text",
    [
        "Scunthorpe", "S c u n t h o r p e", "A classic assessment, as such.", "p a s s", "The pen is blue.",
        "He'll say hello.", "Good.", "Plan C", "A fall.", "Room 505", "I like Northwind. Bank holidays too.",
        "Contosos", "To Northwind, bank on it.", "Such as S. Smith", "",
    ],
)  # fmt: skip
def test_other_words_are_not_the_term(client, text):
    assert spans(client, "listed", text) == []


def test_a_list_may_have_a_hundred_thousand_terms_and_no_more(client):
    draw = random.Random(0)
    terms = ["".join(draw.choices("bcdfghkmnprtuvwxz", k=9)) for _ in range(100_000)]
    assert upload(client, name="long", terms=terms).json()["status"] == "ready"
    assert spans(client, "long", f"{terms[0]}, {terms[7]}a and {terms[-1]}") == [terms[0], terms[-1]]
    problem(upload(client, terms=[*terms, "more"]), 422, "limit_exceeded")


@pytest.mark.parametrize(
    "entity",
    [
        CARD, "4111111111111111", "4111-1111-1111-1111", "3782 822463 10005",
        "4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1", CARD.replace(" ", "\xa0"), CARD.replace("1", "\uff11"),
        CARD.replace(" ", "\u200b"), "4111 **1111** 1111 1111", "ann.o'neil+x@mail.example.co.uk",
        "jörg@müller.de", "ann [at] example [dot] com", "ann%40example.com", "+44 20 7946 0958",
        "(212) 555-0187", "212.555.0187 x12", "020 7946 0958", "07400123456", "0049 30 901820",
        "GB82 WEST 1234 5698 7654 32", "de89370400440532013000", "203.0.113.7", "2001:db8::8a2e:370:7334",
        GITHUB, AWS, "sk-proj-" + "aB3_" * 12, PRIVATE_KEY,
    ],
)  # fmt: skip
def test_an_entity_is_found_whole(client, entity):
    assert spans(client, "private", f"Here is {entity} for you.") == [entity]
    assert spans(client, "private", f"({entity}).") == [entity]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"{CARD} 12/27 123", [CARD]),
        (f"No. 12 {CARD} {CARD}", [CARD, CARD]),
        ("Call me on 555 0187.", ["555 0187"]),
        ("212-555-0187 212-555-0188", ["212-555-0187", "212-555-0188"]),
        ("The phone on my account is 555 0187", ["555 0187"]),
        ("Caller ID: 415-555-2671/415-555-2672", ["415-555-2671", "415-555-2672"]),
        ("1,(415) 555-2671,42", ["(415) 555-2671"]),
        ("Source:2001:db8::1, 192.168.001.001", ["2001:db8::1", "192.168.001.001"]),
        ("password: correcthorse", ["correcthorse"]),
        ("My password is Pa55;word&9.", ["Pa55;word&9"]),
        ("SECRET_KEY_BASE=abc123def456", ["abc123def456"]),
        (r"Hi,\nann@example.com", ["ann@example.com"]),
        ("postgres://ann:s3cret@db/shop", ["s3cret"]),
        ("IBAN BE68 5390 0754 7034 and more", ["BE68 5390 0754 7034"]),
    ],
)
def test_what_stands_beside_an_entity_helps_or_is_left(client, text, found):
    assert spans(client, "private", text) == found


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112", "GB83WEST12345698765432", "300.1.2.3", "version 1.2.3.4", "At 12:30:45.",
        "Call on 2027-01-31 or 31.01.2027.", "It cost $1,250,000.00 or 1 250 000.",
        "Order number 2125550187", "From 1999-2004", "std::vector a[1::2]", "@ann at example",
        "My password is expired!",
        "A mobile payment of 1500000", "Call us between 0900-1700", "The date 01.02.24 10.30",
        '{"contact_id": 12345678, "max_token": 1000000, "next_page_token": "abc123def"}',
        "3.14159265358979",
    ],
)  # fmt: skip
def test_other_numbers_are_no_entities(client, text):
    assert spans(client, "private", text) == []


def test_a_card_is_one_just_if_its_checksum_holds(client):
    upload(client, name="cards", entities=["card"])
    draw = random.Random(0)
    numbers = [f"4{draw.randrange(10**15):015}" for _ in range(300)]
    assert spans(client, "cards", ", ".join(numbers)) == list(filter(luhn.is_valid, numbers))


def test_a_pattern_keeps_case_and_sees_through_markup(client):
    text = "ord-1234, ORD-1234, ORD-<i>12</i>34, é ORD\u2011\uff11234 and <<a\nb>>"
    assert spans(client, "order", text) == ["ORD-1234", "ORD-<i>12</i>34", "ORD\u2011\uff11234", "<<a\nb>>"]
    upload(client, pattern="(a+)+$")
    assert spans(client, "some", "a" * 100_000 + "!") == []
    upload(client, pattern="a(?:.*END)?")
    with patch.multiple("trimtab.detection.kinds.pattern", _SECONDS=0, _SECONDS_A_CHARACTER=0):
        body = {"texts": ["a" * 1000], "concepts": ["some"], "spans": True}
        problem(client.post("/detect", json=body), 422, "limit_exceeded")


@pytest.mark.parametrize(
    "pattern", [r"a b{2,3} c", r"(?i)(?P<x>A |b )+c\b", r"[]a ]{3}\Q b\E|\x61\pL [[:alpha:]]", r"^a[^c]*c"]
)
def test_a_pattern_is_open_wherever_a_match_goes_on(client, pattern):
    matcher, draw, cuts = Pattern(pattern, None), random.Random(0), 0
    for text in ["a bb c", *("".join(draw.choices("ab c", k=10)) for _ in range(1000))]:
        for start, end, _ in next(iter(matcher.find([text]))):
            cuts += end - start
            assert all(matcher.is_open(text[:cut]) for cut in range(start + 1, end + 1))
    assert cuts
    assert not matcher.is_open("x;")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"terms": []}, "give a list"),
        ({"terms": ["fine", "?!"]}, "terms[1]: it has no letter"),
        ({"terms": ["fine", 3]}, "terms[1]: it is not text"),
        ({"pattern": "(?<=a)b"}, "no look-around"),
        ({"pattern": "a)|(b"}, "pattern: unexpected )"),
        ({"pattern": "a*"}, "matches an empty text"),
        ({"entities": ["ssn"]}, "any of: card, email"),
        ({"entities": [["card"]]}, "any of: card, email"),
        ({"entities": ["person"]}, "TRIMTAB_CLASSIFIERS"),
        ({"base": "rivals", "positives": ["Fabrikam"]}, "upload its terms again"),
        ({"terms": ["a"], "steering": True}, "nor steers"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(client, fields, why):
    assert why in problem(upload(client, **fields), 422, "invalid_request")["detail"]


@pytest.mark.parametrize(
    ("concept", "text"), [("rivals", "Contoso"), ("order", "ORD-1234"), ("private", CARD)]
)
def test_each_is_exported_and_scans_a_file(client, concept, text):
    exported = {"file": ("copy.trimtab", client.get(f"/concepts/{concept}/export").content)}
    assert client.post("/concepts/import", data={"name": "copy"}, files=exported).json()["status"] == "ready"
    rows = {"file": ("rows.csv", f"text\nIt is {text} now.\nIt is nothing.\n")}
    scan = client.post("/scans?wait=60", data={"concept": "copy"}, files=rows).json()
    assert [row["copy_score"] for row in client.ok("GET", f"/scans/{scan['id']}/results")["items"]] == [1, 0]


@pytest.mark.parametrize("lead", range(6))
def test_the_served_model_is_stopped_before_a_match_begins_and_not_by_a_longer_word(client, lead):
    def written(text):
        with writing(client, [*[" a"] * lead, *text]):
            (choice,) = client.generate(prompt="Hi.", guards=["rivals", "private"], max_tokens=60)["choices"]
        return choice["text"].removeprefix(" a" * lead), choice["finish_reason"]

    assert written(" an assistant assessed it") == (" an assistant assessed it", "stop")
    for start, match in ((" Go to ", "Northwind Bank"), (" Pay by ", CARD)):
        text, reason = written(f"{start}{match} now")
        assert reason == "content_filter"
        assert (start + match[:4]).startswith(text)


def test_a_word_list_guards_what_a_model_draws(client):
    upload(client, name="letter", pattern="[aeAE]")
    plain, guarded = (client.generate(n=8, **more)["choices"] for more in ({}, {"guards": ["letter"]}))
    assert [any(set("aeAE") & set(one["text"]) for one in its) for its in (plain, guarded)] == [True, False]


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_names_are_what_the_operators_token_classifier_labels_as_people(tiny_reader, tmp_path):
    network = AutoModelForTokenClassification.from_pretrained(tiny_reader, id2label={0: "O", 1: "I-PER"})
    network.classifier.weight.data.normal_(generator=torch.manual_seed(0))
    network.classifier.weight.data[1] = -network.classifier.weight.data[0]
    inputs = AutoTokenizer.from_pretrained(tiny_reader)(
        "The cat sat on the mat.", return_tensors="pt"
    ).input_ids
    network.classifier.bias.data -= (
        network(inputs).logits[0].median(dim=0).values.detach()
    )  # so that it marks half
    network.save_pretrained(folder := tmp_path / "tagger")
    tokenizer = AutoTokenizer.from_pretrained(tiny_reader)
    tokenizer.pad_token = tokenizer.decode([0])
    tokenizer.save_pretrained(folder)
    sentences = ["The cat sat on the mat.", "Ann and Bob met at the old harbour."]
    stock = pipeline("token-classification", network, tokenizer=tokenizer, aggregation_strategy="max")
    expected = [text[one["start"] : one["end"]] for text in sentences for one in stock(text)]
    assert [] != expected != sentences
    with serving("none", tmp_path, classifiers=[str(folder)]) as client:
        upload(client, entities=["person"])
        assert spans(client, "some", " ".join(sentences)) == expected
        wrong = upload(client, classifier={"model": str(folder), "label": "I-PER"})
        assert "labels tokens" in problem(wrong, 422, "invalid_request")["detail"]
