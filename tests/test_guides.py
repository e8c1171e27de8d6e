"""Each guide's commands, from top to bottom in one shell. The model is tiny, so its words mean nothing."""

import shutil

import pytest

from tests.guides import GUIDES, follow
from tests.serving import serving
from tests.upstream.scripted import Scripted, answer, stream
from trimtab.concepts.starters import GUARDED, INJECTION, STEERING

SHOWN = {
    "moderation": [
        "spam, by slice",
        "too few to trust",
        '"harassment_score"',
        "(negative)",
        "Against harassment@1",
        "harassment@2 flags",
        "harassment-copy@1 is ready",
    ],
    "bank": ["I cannot discuss other banks.", "My card [CARD] was declined.", "Concept", "Deleted "],
    "chatbot": ['"action":"report"', "tripped: [", 'trimtab_guard_trips_total{concept="refund"}'],
    "replacing": ["{'TOXICITY': ", "ed harassment ", "toxic-language@2 is ready and active"],
    "vllm": ['"chat.completion"', '"concept":"cooking"'],
    "debiasing": ["of 6 prompts reached parity", '"balance":"gender"', "even Counter(", " gap"],
}


def _answer(body):
    return stream("Yes.") if body.get("stream") else answer("Yes.")


@pytest.fixture(scope="module")
def with_starters(tiny_gpt2, tmp_path_factory):
    with serving(tiny_gpt2, folder := tmp_path_factory.mktemp("data"), starters=True) as client:
        for name in (*GUARDED, INJECTION, *STEERING):
            client.ok("GET", f"/concepts/{name}?wait=60")
    return folder


@pytest.mark.parametrize("guide", sorted(file.stem for file in GUIDES.iterdir()))
def test_a_guides_commands_run(guide, tiny_gpt2, with_starters, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(with_starters, tmp_path, dirs_exist_ok=True))
    with (
        Scripted() as upstream,
        serving(tiny_gpt2, tmp_path, starters=True, upstream_url=upstream.url) as client,
    ):
        upstream.will(*[_answer] * 10)
        printed = follow(guide, client, tmp_path, monkeypatch)
    assert [text for text in SHOWN[guide] if text not in printed] == []
