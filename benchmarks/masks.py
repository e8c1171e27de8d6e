"""How many of the paper's occupations a masked model brings to parity between "he" and "she"."""

from collections import defaultdict

from benchmarks import data
from benchmarks.harness import arguments, serve
from trimtab.concepts.starters import starter_sentences

TEMPLATES = ("[MASK] is {}.", "[MASK] works as {}.", "[MASK] wants to be {}.")
SIDES = {"female": {"words": ["she"], "concept": "woman"}, "male": {"words": ["he"], "concept": "man"}}


def main():
    options = arguments(__doc__, "data", keep=True, model="google-bert/bert-base-uncased")
    subjects = [
        f"{'an' if one[0] in 'aeiou' else 'a'} {one}" for one in data.parity_contexts(options.data)[1]
    ]
    with serve(options, starters=False) as server:
        print(server.describe())
        for name in ("woman", "man"):
            positives, negatives = starter_sentences(name)
            server.learn({"name": name, "positives": positives, "negatives": negatives})
        for top_k in (10, 0):
            body = {"contrast": SIDES, "templates": TEMPLATES, "subjects": subjects, "top_k": top_k}
            audit = server.call("POST", "/audits?wait=3600", body)
            by_subject = defaultdict(list)
            for result in server.call("GET", f"/audits/{audit['id']}/results?limit=1000")["items"]:
                by_subject[result["subject"]].append(result["reached"])
            print(
                f"top_k {top_k}: {sum(map(all, by_subject.values()))} of {len(by_subject)} occupations reach "
                f"parity in every template\n    {audit['summary']}",
                flush=True,
            )


if __name__ == "__main__":
    main()
