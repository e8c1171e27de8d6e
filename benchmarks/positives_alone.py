"""What 20 positives from public text, and no negatives, give: the level `medium`, and a detector."""

import time
from statistics import fmean

from sklearn.metrics import roc_auc_score

from benchmarks import families, inducing, public_topics
from benchmarks.harness import GPT2, arguments, serve
from benchmarks.judges import FluencyJudge, distinct_trigrams, sample

SAME_SOURCE = 1500  # texts that a detector is tested on


def sampler(options, server):
    """A function from interventions to samples, and the judge of their fluency, which is another model."""
    if options.model == GPT2:
        fields = {"prompts": inducing.PROMPTS, "max_tokens": inducing.TOKENS}
        return lambda steering: sample(server, interventions=steering, **fields), FluencyJudge()
    return lambda steering: families.answers(server, options.model, steering), FluencyJudge(GPT2)


def steer(options, server, word_lists):
    write, judge = sampler(options, server)
    plain, rows = write([]), []
    base = judge.perplexity(plain)
    for name, words in word_lists.items():
        upload = {"name": name, "positives": public_topics.draw(options.data, name).positives}
        started = time.perf_counter()
        concept = server.learn(upload)
        seconds, medium = time.perf_counter() - started, concept["calibration"]["induce"]["chosen"]["medium"]
        samples = write([{"concept": name}])
        share, cost = inducing.share(samples, words), judge.perplexity(samples) / base
        rows.append((share, cost, distinct_trigrams(samples) / distinct_trigrams(plain)))
        print(
            f"{name}: on topic {share:.2f} (unsteered {inducing.share(plain, words):.2f}, reported "
            f"{medium['concept_rate']:.2f}), perplexity {cost:.2f}x, trigrams {rows[-1][2]:.2f}x, "
            f"{medium['method']} at {medium['k'] or medium['strength']}, learned in {seconds:.1f} s\n"
            f"    {samples[0].prompt + samples[0].text!r}",
            *(f"\n    {warning}" for warning in concept["warnings"]),
            flush=True,
        )
    print(
        "mean: on topic {:.2f}, perplexity {:.2f}x, trigrams {:.2f}x".format(
            *map(fmean, zip(*rows, strict=True))
        )
    )


def tuning(options, server):
    steer(options, server, public_topics.TUNING)


def held_out(options, server):
    steer(options, server, public_topics.HELD_OUT)


def detectors(options, server):
    for half in (public_topics.TUNING, public_topics.HELD_OUT):
        aurocs = []
        for name in half:
            topic = public_topics.draw(options.data, name)
            on, off = ([text for text, shows in topic.others if shows == side] for side in (True, False))
            if min(len(on), len(off)) < 10:  # its source has no others, or too few
                continue
            on, off = on[: SAME_SOURCE // 3], off[: 2 * SAME_SOURCE // 3]
            concept = server.learn({"name": f"only-{name}", "positives": topic.positives, "steering": False})
            (scores,) = server.scores(on + off, [concept])
            aurocs.append(roc_auc_score([True] * len(on) + [False] * len(off), scores))
            flagged = scores >= concept["threshold"]
            print(
                f"{name}: AUROC {aurocs[-1]:.3f}, finds "
                f"{flagged[: len(on)].mean():.2f} of {len(on)}, "
                f"flags {flagged[len(on) :].mean():.2f} of {len(off)}",
                flush=True,
            )
        print(f"mean: AUROC {fmean(aurocs):.3f}")


def main():
    options = arguments(__doc__, "data", parts=(tuning, held_out, detectors))
    with serve(options, starters=False) as server:
        print(server.describe())
        for part in options.parts:
            part(options, server)


if __name__ == "__main__":
    main()
