"""Save GPT-2, or a Llama with SmolLM2's tokenizer, as a float32 file for llama.cpp: write_gguf NAME FILE."""

import json
import sys

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer


def _gpt2(model, writer):
    """Describe the model, and give its weights as llama.cpp wants them."""
    writer.add_feed_forward_length(4 * model.config.hidden_size)
    writer.add_layer_norm_eps(model.config.layer_norm_epsilon)
    writer.add_tokenizer_pre("gpt-2")
    for key, weight in model.named_parameters():
        yield key, weight.T if ".c_" in key and weight.ndim == 2 else weight


def _llama(model, writer):
    config = model.config
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_pre("smollm")
    for key, weight in model.named_parameters():
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        yield key, weight


def write(name, file):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name).float(), AutoTokenizer.from_pretrained(name)
    config, writer = model.config, gguf.GGUFWriter(file, model.config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    kinds = dict.fromkeys(tokenizer.added_tokens_decoder, gguf.TokenType.CONTROL)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(at, gguf.TokenType.NORMAL) for at in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for key, weight in {"gpt2": _gpt2, "llama": _llama}[config.model_type](model, writer):
        theirs = names.get_name(key, try_suffixes=[".weight", ".bias"])
        writer.add_tensor(theirs, weight.detach().contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
