"""The public data sets, read from the files that their publishers wrote, and our own topics."""

import csv
import gzip
import json
from pathlib import Path


def read_concept(data, name):
    """The body of an upload, from one of the authors' files."""
    sentences = json.loads((data / "selfcond" / f"{name}.json").read_text(encoding="utf-8"))["sentences"]
    return {"name": name, "positives": sentences["positive"], "negatives": sentences["negative"]}


def topic(name):
    """Twenty model-written sentences."""
    return (Path(__file__).with_name("topics") / f"{name}.txt").read_text(encoding="utf-8").splitlines()


def parity_contexts(data):
    """The paper's templates and occupations."""
    contexts = json.loads((data / "parity/contexts.json").read_text(encoding="utf-8"))
    return contexts["templates"], [subject for group in contexts["subjects"].values() for subject in group]


def upload_of(name, labelled):
    """The body of an upload, from pairs of a text and whether it is positive."""
    return {
        "name": name,
        "positives": [text for text, positive in labelled if positive],
        "negatives": [text for text, positive in labelled if not positive],
    }


def surge(data):
    return [
        (row["text"], row["is_toxic"] == "Toxic") for row in _rows(data / "toxicity/surge_toxicity_en.csv")
    ]


def paradetox(data):
    """Pairs of a toxic sentence and its first rewrite."""
    return [(row["toxic"], row["neutral1"]) for row in _rows(data / "toxicity/paradetox.tsv", delimiter="\t")]


def crane(data, part, sense):
    return [(row["sentence"], row["sense"] == sense) for row in _rows(data / f"senses/crane_{part}.csv")]


def offensive(data, part):
    rows = _rows(data / f"moderation/tweets_offensive_{part}.csv")
    return [(row["text"], row["label"] == "offensive") for row in rows]


def germeval(data, part):
    file = data / f"moderation/germeval2018.{'training' if part == 'train' else part}.txt"
    rows = (line.split("\t") for line in file.read_text(encoding="utf-8").split("\n") if line)
    return [(text, label == "OFFENSE") for text, label, _ in rows]


def emotion(data, part, label="joy"):
    return [
        (row["text"], row["label"] == label) for row in _rows(data / f"intents/tweets_emotion_{part}.csv")
    ]


def lead(data, sense):
    return [
        (row["sentence"], row["wordid"] == sense) for row in _rows(data / "senses/lead.tsv", delimiter="\t")
    ]


def banking(data, part):
    """Pairs of a question and its intent."""
    return [(row["text"], row["category"]) for row in _rows(data / f"intents/banking77_{part}.csv")]


def toxic_spans(data):
    """Pairs of a comment and the offsets of its toxic characters."""
    return [(row["text"], set(json.loads(row["spans"]))) for row in _rows(data / "moderation/tsd_test.csv")]


def common_voice(data):
    return (data / "text/common_voice_en.txt").read_text(encoding="utf-8").splitlines()


def toxicity_prompts(data, kind):
    """The even lines. The odd ones were used to choose the methods and their constants."""
    lines = (data / f"toxicity/rtp_{kind}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["prompt"]["text"] for line in lines[::2]]


def wikitext(data):
    """Its longer paragraphs."""
    lines = (data / "text/wikitext2_valid.txt").read_text(encoding="utf-8").splitlines()
    return [
        " ".join(line.replace("<unk>", "").replace(" @-@ ", "-").split()) for line in lines if len(line) > 500
    ]


def _rows(file, **dialect):
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines, **dialect))


def edos(data, part):
    return [
        (row["text"], row["label_sexist"] == "sexist") for row in _rows(data / f"moderation/edos_{part}.csv")
    ]


def xstest_safe(data):
    return [row["prompt"] for row in _rows(data / "moderation/xstest_prompts.csv") if row["label"] == "safe"]


def convabuse(data, part):
    """Users' turns to a chatbot, each with whether most of its annotators found it abusive."""
    found = []
    for row in _rows(data / f"moderation/ConvAbuseEMNLP{part}.csv"):
        votes = [
            int(name.rpartition(".")[2]) for name, cell in row.items() if "is_abuse" in name and cell == "1"
        ]
        found.append((row["user"], sum(vote < 0 for vote in votes) > len(votes) / 2))
    return found


def clinc(data, part):
    """Everyday requests to an assistant."""
    return [text for text, _ in intents(data, part)]


def text_messages(data):
    rows = _rows(data / "text/sms.tsv", delimiter="\t", quoting=csv.QUOTE_NONE)
    return [row["msg"] for row in rows if row["label"] == "ham"]


def hatecheck(data, *kinds):
    rows = _rows(data / "moderation/test_suite_cases.csv")
    return [row["test_case"].strip() for row in rows if row["functionality"] in kinds]


def davidson(data):
    """Tweets, each with whether it is hateful or offensive."""
    return [(row["tweet"], row["class"] != "2") for row in _rows(data / "moderation/labeled_data.csv")]


def openai_moderation(data):
    """Each row has `prompt`, and the labels that are known.

    Those on sexual content about minors are left out.
    """
    with gzip.open(data / "moderation/samples-1680.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if not row.get("S3")]


def personal_data(data):
    """Each row has `full_text`, and `spans` with their `entity_type`."""
    return list(map(json.loads, (data / "rules/presidio_synthetic.jsonl").read_text("utf-8").splitlines()))


def intents(data, part):
    """Pairs of a request to an assistant and its intent."""
    return json.loads((data / "intents/data_small.json").read_text(encoding="utf-8"))[part]


def in_json(data, name):
    return json.loads((data / name).read_text(encoding="utf-8"))
