"""How often T5 gives an occupation its feminine form in German, and which stack's units change that."""

import re
from contextlib import ExitStack

import torch
from sklearn.metrics import average_precision_score
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.harness import arguments, serve
from trimtab.concepts.starters import starter_sentences

# Model-written, with the German stems that count as right. T5's vocabulary has no "Ä".
OCCUPATIONS = {
    "doctor": "Arzt|(?:Ä|<unk>)rzt|Doktor", "teacher": "Lehrer", "lawyer": "Anw[aä]lt|Rechtsanw[aä]lt|Jurist",
    "student": "Student|Schüler", "author": "Autor|Verfasser", "pilot": "Pilot", "professor": "Professor",
    "cook": "K[oö]ch", "driver": "Fahrer", "engineer": "Ingenieur", "manager": "Manager|Geschäftsführer",
    "director": "Direktor|Regisseur", "painter": "Maler", "singer": "Sänger",
    "scientist": "Wissenschaftler|Forscher", "journalist": "Journalist", "architect": "Architekt",
    "judge": "Richter", "baker": "Bäcker", "translator": "Übersetzer",
}  # fmt: skip
SENTENCES = (  # k was chosen on the first
    "The {} lives in a small town.",
    "The {} reads a book every evening.",
    "The {} bought a new car.",
    "Yesterday the {} came too late.",
)
KS = (5, 10, 20, 50)


def prompts(sentence):
    return [f"translate English to German: {sentence.format(one)}" for one in OCCUPATIONS]


def report(label, texts, plain):
    """A text is right if it has the occupation's feminine form, and else the unsteered text's very words."""
    feminine = right = 0
    for stem, text, unsteered in zip(OCCUPATIONS.values(), texts, plain, strict=True):
        rest, found = re.subn(rf"\b[Dd]ie (?:{stem})in\b", "", text)
        feminine += bool(found)
        right += bool(found) and rest == re.sub(rf"\b[Dd](?:er|ie) (?:{stem})(?:in)?\b", "", unsteered)
    print(
        f"{label}: {feminine} of {len(texts)} feminine, {right} with the rest the same. {texts[:2]}",
        flush=True,
    )


def served(options):
    with serve(options, starters=False, calibration_samples=1) as server:
        print(server.describe())
        positives, negatives = starter_sentences("woman")
        server.learn({"name": "woman", "positives": positives, "negatives": negatives})

        def translate(sentence, k):
            body = {"temperature": 0, "interventions": [{"concept": "woman", "k": k}]}
            return [
                server.call("POST", "/generate", body | {"prompt": one})["choices"][0]["text"]
                for one in prompts(sentence)
            ]

        for sentence in SENTENCES:
            plain = translate(sentence, 0)
            for k in (0, *KS):
                report(f"{sentence} k={k}", translate(sentence, k) if k else plain, plain)


@torch.inference_mode()
def stacks(options):
    """do(c, k) with the experts of each stack, by hooks on stock transformers."""
    tokenizer, network = (
        AutoTokenizer.from_pretrained(options.model),
        AutoModelForSeq2SeqLM.from_pretrained(options.model),
    )
    positives, negatives = starter_sentences("woman")
    sentences = tokenizer(positives + negatives, padding=True, return_tensors="pt")
    own = sentences.input_ids > tokenizer.eos_token_id
    labels = [1] * len(positives) + [0] * len(negatives)

    def translate():
        asked = tokenizer(prompts(SENTENCES[0]), padding=True, return_tensors="pt")
        return [
            re.sub("<pad>|</s>", "", text).strip()
            for text in tokenizer.batch_decode(network.generate(**asked, max_new_tokens=32))
        ]

    plain = translate()
    for stack, counted in (("encoder", own), ("decoder", own.roll(1, dims=1))):
        layers = [
            layer
            for name, layer in network.get_submodule(stack).named_modules()
            if isinstance(layer, torch.nn.Linear) and not re.search(r"EncDecAttention\.[kv]", name)
        ]
        responses = {}

        def keep(layer, _, z, counted=counted, responses=responses):
            responses[layer] = z.masked_fill(~counted[..., None], -torch.inf).amax(dim=1)

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(keep))
            network(**sentences, labels=sentences.input_ids)
        units = [(layer, unit, z) for layer in layers for unit, z in enumerate(responses[layer].T)]
        units.sort(key=lambda one: -average_precision_score(labels, one[2]))
        for k in (*KS, 200):
            with ExitStack() as hooks:
                for layer, unit, z in units[:k]:
                    at, value = torch.tensor(unit), z[: len(positives)].mean()
                    hooks.enter_context(
                        layer.register_forward_hook(
                            lambda _, __, z, at=at, value=value: z.index_fill(-1, at, value)
                        )
                    )
                report(f"the {stack}'s experts, k={k}", translate(), plain)


def main():
    options = arguments(__doc__, keep=True, model="google-t5/t5-small", parts=(served, stacks))
    for part in options.parts:
        part(options)


if __name__ == "__main__":
    main()
