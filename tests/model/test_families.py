"""Each row of the table of families against stock transformers, and what is refused."""

import json
import random

import pytest
import torch
from sklearn.metrics import average_precision_score
from transformers import AutoConfig, AutoTokenizer

from tests.driving import finish, generate, open_engine, random_steering
from tests.tiny import BOATS, CATS, CONTEXT, ENCODERS, Stock, save_model
from trimtab.engine.inspector import Row
from trimtab.engine.writer import Options
from trimtab.errors import CannotWrite, StartupError
from trimtab.experts.ranking import rank
from trimtab.model.checkpoint import read_checkpoint
from trimtab.model.families import FAMILIES
from trimtab.steering.token_weights import Example, read_bags

LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 1024}
LONGROPE |= {"short_factor": [1.0] * 64, "long_factor": [2.0] * 64, "factor": 2.0}


def text_of(length):
    return random.Random(length).choices(range(2, 300), k=length)


@pytest.mark.parametrize(
    ("family", "settings"),
    [(family, {}) for family in FAMILIES if family not in (*ENCODERS, "t5")]
    + [("mistral", {"sliding_window": CONTEXT, "head_dim": 16}), ("qwen2", {"tie_word_embeddings": True})],
)
def test_a_steered_decoders_log_probabilities_equal_stock_transformers(tmp_path, family, settings):
    folder, prompt = save_model(tmp_path, family, **settings), text_of(40)
    with open_engine(folder) as engine:
        edit, steering = random_steering(engine.model, 0)
        deltas = generate(engine, prompt, edit, Options(max_tokens=20, seed=1, logprobs=300))
    expected = Stock(folder).logprobs(prompt + [delta.token for delta in deltas], steering)[39:-1]
    ours = torch.tensor([[logprob for _, logprob in sorted(delta.logprobs.top)] for delta in deltas])
    assert torch.allclose(ours, expected, atol=1e-3)


@pytest.fixture(scope="module", params=ENCODERS)
def encoder(request, tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp(request.param), request.param)
    with open_engine(folder) as engine:
        yield engine, Stock(folder), AutoTokenizer.from_pretrained(folder), request.param


def test_an_encoders_packed_texts_give_stock_transformers_log_probabilities(encoder):
    engine, stock, _, family = encoder
    texts = [text_of(length) for length in (9, 1, 30, 9, engine.model.context)]

    def hidden(runner):
        yield 0
        return runner.hidden_states([Row(text) for text in texts]).cpu()

    head = stock.network.cls if family == "bert" else stock.network.lm_head
    ours = head(finish(engine, hidden).clone()).log_softmax(dim=1)
    assert torch.allclose(ours, torch.cat([stock.logprobs(text) for text in texts]), atol=1e-3)


def test_an_encoder_is_ranked_between_its_added_tokens_which_never_count(encoder):
    engine, stock, tokenizer, family = encoder
    sides = [[engine.model.tokenizer.encode(text) for text in side] for side in (CATS, BOATS)]
    experts = finish(engine, rank, positives=sides[0], negatives=sides[1], keep=engine.model.units.count)
    assert len(experts) == 2 * (5 * 32 + 48)
    for expert in experts[::23]:
        outputs = [
            stock.outputs(tokenizer.encode(text), [f"{family}.{expert.layer}"]) for text in CATS + BOATS
        ]
        responses = torch.stack([output[1:-1, expert.unit].max() for output in outputs])
        assert expert.on_mean == pytest.approx(responses[:6].mean().item(), abs=1e-4)
        assert expert.ap == pytest.approx(average_precision_score([1] * 6 + [0] * 6, responses))


def test_steering_weighs_each_of_an_encoders_tokens_in_its_window(encoder):
    engine, stock, _, family = encoder
    stream, tokenizer, text = engine.model.stream, engine.model.tokenizer, text_of(70)
    ours = finish(engine, read_bags, examples=[Example(text, True)], ordinary=[]).features
    sites = [f"{family}.{site.name}" for site in (stream.embedding, stream.outputs[0])]
    rows = ([tokenizer.start_token, *part, *tokenizer.suffix] for part in (text[:62], text[62:]))
    states = torch.cat([stock.outputs(row, sites)[1:-1] for row in rows]).view(70, 2, -1)
    expected = torch.nn.functional.layer_norm(states, states.shape[-1:]).flatten(1)
    torch.testing.assert_close(ours.float().cpu(), expected, atol=5e-3, rtol=5e-3)


def test_an_encoder_refuses_to_write(encoder):
    with pytest.raises(CannotWrite, match="encoder"):
        generate(encoder[0], [5], None, Options(1, 0))


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("bart", {}, "family is bart"),
        ("t5", {"num_decoder_layers": 2}, "differ in depth"),
        ("gemma2", {}, "family is gemma2.*sliding window.*capped logits"),
        ("mistral", {"sliding_window": 4096}, "sliding window"),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}, "sliding window"),
        ("llama", {"final_logit_softcapping": 30.0}, "capped logits"),
        ("llama", {"rope_parameters": LONGROPE}, "longrope"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused_by_name_before_any_weight_is_read(
    tmp_path, family, settings, cause
):
    AutoConfig.for_model(family, **settings).save_pretrained(tmp_path)
    with pytest.raises(StartupError, match=cause):
        read_checkpoint(str(tmp_path))


@pytest.mark.parametrize("family", ["homemade", "gpt2"])
def test_no_code_from_a_models_folder_is_run(tmp_path, family):
    folder, trace = save_model(tmp_path / "model"), tmp_path / "trace"
    (tmp_path / "model/own.py").write_text(f"open({str(trace)!r}, 'w')")
    config = json.loads((tmp_path / "model/config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "model/config.json").write_text(
        json.dumps(config | {"model_type": family, "auto_map": classes})
    )
    if family == "gpt2":
        assert read_checkpoint(folder).info.context == CONTEXT
    else:
        with pytest.raises(StartupError, match="homemade, needs code"):
            read_checkpoint(folder)
    assert not trace.exists()


@pytest.mark.parametrize("family", ENCODERS)
def test_an_encoder_without_tokenizer_files_is_refused(tmp_path, family):
    Stock(save_model(tmp_path / "whole", family)).network.save_pretrained(tmp_path / "bare")
    with pytest.raises(StartupError, match="tokenizer"):
        read_checkpoint(str(tmp_path / "bare"))
