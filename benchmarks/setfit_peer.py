"""SetFit, for `benchmarks.piles`. It runs in an environment of its own, and reads and writes JSON."""

import json
import sys
import tempfile


def main():
    """It has the 20 rounds of pairs of SetFit's paper. The embeddings stay frozen, for speed."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    task = json.load(sys.stdin)
    model = SetFitModel.from_pretrained(task["model"])
    model.model_body[0].auto_model.embeddings.requires_grad_(False)
    train = Dataset.from_list([{"text": text, "label": int(label)} for text, label in task["train"]])
    with tempfile.TemporaryDirectory() as folder:
        options = TrainingArguments(
            output_dir=folder, num_iterations=20, save_strategy="no", report_to="none"
        )
        Trainer(model=model, args=options, train_dataset=train).train()
    print(json.dumps(model.predict_proba(task["test"])[:, 1].tolist()))


if __name__ == "__main__":
    main()
