"""T5 on the engine, against stock transformers."""

import asyncio
import random
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import average_precision_score

from tests.driving import collect, finish, generate, open_engine, random_steering
from tests.tiny import BOATS, CATS, Stock, save_t5
from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Accept, Options, Rewind
from trimtab.experts.ranking import rank
from trimtab.steering.methods import combine

START = 300
FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


@pytest.fixture(scope="module", params=[{}, FLAN], ids=["t5", "flan"])
def t5(request, tmp_path_factory):
    folder = save_t5(tmp_path_factory.mktemp("t5"), **request.param)
    with open_engine(folder) as engine:
        yield engine, Stock(folder)


def source_of(length):
    return [*random.Random(length).choices(range(1, 300), k=length), 0]


@torch.no_grad()
def expected(stock, source, answer, settings=(), changes=None):
    """The log-probabilities of each of the answer's tokens, and of the next, [T + 1, V]."""
    with stock.steered(settings) as network, stock.changed(changes or {}):
        output = network(torch.tensor([source]), decoder_input_ids=torch.tensor([[START, *answer]]))
    return output.logits[0].log_softmax(dim=1)


def assert_stocks(stock, source, deltas, *steering):
    ours = torch.tensor([[logprob for _, logprob in sorted(delta.logprobs.top)] for delta in deltas])
    theirs = expected(stock, source, [delta.token for delta in deltas], *steering)[:-1]
    assert torch.allclose(ours, theirs, atol=1e-3)


def test_requests_in_one_batch_each_equal_stock_transformers_under_their_own_edit(t5):
    engine, stock = t5
    requests = []
    for seed, length in enumerate((0, 1, 7, 7, 40, 270, 200, 7, 12, 3)):
        edit, settings = random_steering(engine.model, seed) if seed % 4 else (None, [])
        site, shift, changes = engine.model.stream.norms[seed % 2], torch.linspace(-1, seed / 5, 32), {}
        if seed % 3 == 1:
            edit = combine(
                [edit, Edit(torch.arange(site.units.start, site.units.stop), torch.ones(32), shift)]
            )
            changes = {site.name: shift.add}
        options = Options(5 + 3 * seed, seed, n=1 + seed % 3, logprobs=301)
        requests.append((source_of(length), edit, options, settings, changes))

    async def together():
        return await asyncio.gather(
            *(collect(engine, [*source, START], edit, options) for source, edit, options, *_ in requests)
        )

    for (source, _, options, *steering), deltas in zip(requests, asyncio.run(together()), strict=True):
        for choice in range(options.n):
            assert_stocks(stock, source, [delta for delta in deltas if delta.index == choice], *steering)


def test_a_rewound_answer_goes_on_from_its_source(t5):
    class Once:
        cache_tokens, rewound = 0, False

        def review(self, pieces, finished):
            if len(pieces) < 3 or self.rewound:
                return Accept(0)
            self.rewound = True
            return Rewind(0, 0)

    engine, stock = t5
    deltas = generate(engine, [*source_of(9), START], None, Options(6, 0, logprobs=301), [Once()])
    assert deltas[0].token != generate(engine, [*source_of(9), START], None, Options(6, 0))[0].token
    assert_stocks(stock, source_of(9), deltas)


def test_rows_without_a_cache_equal_stock_transformers_and_an_empty_source_is_an_end_token(t5):
    engine, stock = t5
    edit, settings = random_steering(engine.model, 1)
    rows = [Row([*source_of(20), START, 5, START, 7], edit), Row([START, 8, 9]), Row([*source_of(3), START])]

    def logprobs(runner):
        yield 0
        return runner.logits(runner.hidden_states(rows)).log_softmax(dim=1).cpu().split([21, 4, 3, 4, 1])

    _, first, second, _, third = finish(engine, logprobs)
    assert torch.allclose(first, expected(stock, source_of(20), [5, START, 7], settings), atol=1e-3)
    assert torch.allclose(second, expected(stock, [0], [8, 9]), atol=1e-3)
    assert torch.allclose(third, expected(stock, source_of(3), []), atol=1e-3)


def test_the_repetition_penalty_leaves_out_the_source_as_transformers_does(t5):
    engine, stock = t5
    source, options = (
        list(range(299, -1, -1))[-250:],
        Options(12, 0, Sampling(repetition_penalty=3, temperature=0)),
    )
    theirs = stock.network.generate(torch.tensor([source]), repetition_penalty=3.0, max_new_tokens=12)[0, 1:]
    assert [delta.token for delta in generate(engine, [*source, START], None, options)] == theirs.tolist()
    plain = replace(options, sampling=Sampling(temperature=0))
    assert [delta.token for delta in generate(engine, [*source, START], None, plain)] != theirs.tolist()


@torch.no_grad()
def test_the_encoders_units_are_ranked_without_the_end_token(t5):
    engine, stock = t5
    sides = [[engine.model.tokenizer.encode(text) for text in side] for side in (CATS, BOATS)]
    experts = finish(engine, rank, positives=sides[0], negatives=sides[1], keep=engine.model.units.count)
    assert {expert.layer.split(".")[0] for expert in experts} == {"encoder"}
    for expert in experts[::37]:
        seen = []
        with stock.changed({expert.layer: seen.append}):
            for text in sides[0] + sides[1]:
                stock.network.encoder(torch.tensor([[*text, 0]]))
        responses = torch.stack([z[0, :-1, expert.unit].max() for z in seen])
        assert expert.on_mean == pytest.approx(responses[:6].mean().item(), abs=1e-4)
        assert expert.ap == pytest.approx(average_precision_score([1] * 6 + [0] * 6, responses))


def test_activations_past_the_range_of_float16_stay_finite_in_bfloat16(tmp_path):
    stock = Stock(save_t5(tmp_path))
    stock.network.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e6
    stock.network.save_pretrained(tmp_path)
    with open_engine(str(tmp_path), dtype="bfloat16") as engine:
        (delta,) = generate(engine, [*source_of(5), START], None, Options(1, 0, logprobs=0))
    assert delta.logprobs.drawn == pytest.approx(
        expected(stock, source_of(5), [])[0, delta.token].item(), abs=0.1
    )
