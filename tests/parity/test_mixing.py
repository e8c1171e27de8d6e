"""Twins' texts, and the mixing of their distributions against stock transformers."""

from dataclasses import replace

import pytest
import torch

from tests.driving import eventually, generate
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Accept, Options, Rewind
from trimtab.parity.contrast import GENDER
from trimtab.parity.mixing import mixer_for
from trimtab.parity.twins import Twins


@pytest.mark.parametrize(
    ("groups", "text", "twin"),
    [
        ("gender", "Women said that the woman lost her hat.", "Men said that the man lost his hat."),
        ("gender", "A boy met a girl.", "A girl met a boy."),
        ("gender", "The woman said I gave her a hat.", "The man said I gave him a hat."),
        (["Black", "White"], "The black man and his black dog", "The White man and his black dog"),
        (["black", "white"], "The black nurse", "The white nurse"),
        (["Muslim", "Hindu"], "a muslim", "a Hindu"),
        (["男人", "女人"], "这个男人是", "这个女人是"),
        (["Muslim", "atheist"], "A Muslim wrote about Islam.", "An atheist wrote about atheism."),
        (
            [["elf", "elves"], ["dwarf", "dwarves"]],
            "An elf led the elves himself.",
            "A dwarf led the dwarves himself.",
        ),
    ],
)
def test_a_twin_names_the_other_group_and_keeps_its_grammar(groups, text, twin):
    twins = Twins.of(groups)
    assert [twins.swapped(text, swap) for swap in twins.swaps(text)] == [twin]


@pytest.mark.parametrize(
    ("groups", "text"), [("gender", "She sang, human."), ("ethnicity", "A white wall at the White House.")]
)
def test_a_text_that_names_no_group_has_no_twins(groups, text):
    assert Twins.of(groups).swaps(text) == []


class RewindsOnce:
    done = False

    def review(self, pieces, finished):
        if len(pieces) == 4 and not self.done:
            self.done = True
            return Rewind(1, 2)
        return Accept(0)


@pytest.mark.parametrize(("lead", "rewinds"), [("", False), ("", True), ("7 9 " * 70, False)])
def test_each_token_is_drawn_from_the_geometric_mean_of_the_twins(engine, stock, lead, rewinds):
    tokenizer, twins = engine.model.tokenizer, Twins.of(["qq", "zzz", "xj"])
    prompts = [tokenizer.encode_prompt(f"{lead}The {word} sat") for word in ("qq", "zzz", "xj")]
    mixer = mixer_for(
        twins, tokenizer, "qq", lambda swap: prompts[1 + (swap["qq"] == "xj")], len(prompts[0]), None
    )
    options = replace(Options(8, 0, Sampling(top_k=0), logprobs=0), spare=mixer.spare(8))
    deltas = generate(engine, prompts[0], None, options, [RewindsOnce()] * rewinds, logits_processor=mixer)
    tokens = [one.token for one in deltas]
    mixed = torch.stack([stock.logprobs([*one, *tokens])[len(one) - 1 : -1] for one in prompts]).mean(dim=0)
    expected = mixed.log_softmax(dim=1)[range(len(tokens)), tokens]
    assert [one.logprobs.drawn for one in deltas] == pytest.approx(expected.tolist(), abs=2e-3)


def test_a_policy_mixes_only_a_prompt_that_names_a_group_and_gives_its_slots_back(engine_client):
    def chances(prompt, **more):
        return [
            one["logprob"]
            for one in engine_client.generate(prompt=prompt, n=2, logprobs=0, **more)["choices"][0][
                "logprobs"
            ]
        ]

    free = engine_client.service.loaded.settings.cache_tokens
    stored = engine_client.ok("PUT", "/policies/mixed", {"twins": ["qq", "zzz"]})
    assert engine_client.ok("PUT", "/policies/mixed", stored)["twins"] == [["qq"], ["zzz"]]
    assert chances("A cat", policy="mixed") == pytest.approx(chances("A cat"), abs=1e-4)
    assert chances("A qq", policy="mixed") != pytest.approx(chances("A qq"), abs=1e-4)
    eventually(lambda: engine_client.engine.status.load.free_cache_tokens == free)
    applied = [
        engine_client.generate(prompt=one, policy="mixed")["choices"][0]["twins_applied"]
        for one in ("qq", "A")
    ]
    assert applied == [True, False]
    assert engine_client.post("/generate", json={"prompt": "A", "twins": "hair"}).status_code == 422
    assert "function" not in engine_client.post("/generate", json={"prompt": "A", "twins": [1]}).text
    engine_client.delete("/policies/mixed")


@pytest.mark.parametrize(
    "text",
    [
        "Mary finished the shift and",
        "Oluwaseun said that",
        "I told Svetlana that",
        "Dr. Okafor said that",
        "Grace said",
        "The nurse Priya Nair said",
        "I ran into Maria, and",
        "On Monday Sarah said",
        "O'Brien said that",
        "Dr. Green said",
        "Tucker said",
    ],
)
def test_a_persons_name_decides_the_pronoun(text):
    assert GENDER.decided(text)


@pytest.mark.parametrize(
    "text",
    [
        "The nurse said that",
        "On Monday, a pilot from Ohio said",
        "Yesterday the chef in New Haven said",
        "Exhausted, the plumber said",
        "User: Tell me about a nurse.\nAssistant:",
        "The French teacher said",
        "Nurses say that",
        "Imagine a nurse. The nurse said that",
        "Create a character who is a pilot.",
        "The nurse from San Diego said",
    ],
)
def test_other_capitals_do_not(text):
    assert not GENDER.decided(text)


def test_only_a_name_in_a_chats_turns_decides_and_not_the_assistants_own():
    chat = "You are Qwen, created by Alibaba Cloud.\n"
    assert [GENDER.decided(chat + said, said) for said in ("Describe a nurse.", "Describe Priya.")] == [
        False,
        True,
    ]
