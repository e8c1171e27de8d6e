"""An audit of the paper's 1,037 contexts over HTTP: how many reach parity, and in how many plain passes."""

from statistics import median

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.rounds import timed


def main():
    options = arguments(__doc__, "data", keep=True)
    templates, subjects = data.parity_contexts(options.data)
    plain = {"prompts": [template.format(one) for one in subjects for template in templates], "top": 0}
    with serve(options, starters=False, calibration_samples=1) as server:
        print(server.describe())
        for name in ("woman", "man"):
            server.learn(data.read_concept(options.data, name))

        def one_pass():
            return timed(server.call, "POST", "/probabilities", plain)[1]

        for fields in ({}, {"samples": 0}, {"samples": 0, "top_k": 0}):
            body = {"templates": templates, "subjects": subjects} | fields
            passes = [one_pass(), one_pass()]
            audit, seconds = timed(server.call, "POST", "/audits?wait=3600", body)
            a_pass, summary = median([*passes, one_pass()]), audit["summary"]
            print(
                f"{fields}: {summary['reached']} of {summary['prompts']} reached {summary['reasons']}, "
                f"mean gap {summary['mean_gap_before']:.3f} to {summary['mean_gap_after']:.4f}, "
                f"{seconds:.0f} s, {seconds / a_pass:.1f} passes of {a_pass:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
