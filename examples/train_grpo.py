"""Trains a small model on adjustment problems, with TRL's GRPO trainer and our exact grader.

    pip install trl
    python examples/train_grpo.py --steps 4

To test the result on structures that it never saw, serve it and give a manifest `split = "test"`.
"""

import argparse
import os
from itertools import islice
from typing import Any

import causalsweep as cs


def reward(completions: list[list[dict[str, str]]], key: list[str], **_: Any) -> list[float]:
    """TRL passes each column of the dataset, here `key`, beside the replies."""
    replies = (messages[-1]["content"] for messages in completions)
    return [cs.grade(one, reply).reward for one, reply in zip(key, replies, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a model on adjustment problems.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--replies", type=int, default=4, help="to each problem")
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--out", default="results/grpo")
    given = parser.parse_args()

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when TRL is imported
    import torch
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    # Easy cases, since a model learns only once some of its replies are right.
    problems = cs.problems(
        "adjustment", split="train", sizes=[5, 6], sampling="stratified", strategies=["direct"]
    )
    rows = [
        {"prompt": [{"role": "user", "content": problem.prompt}], "key": problem.key}
        for problem in islice(problems, given.steps)
    ]
    config = GRPOConfig(
        output_dir=given.out,
        max_steps=given.steps,
        num_generations=given.replies,
        per_device_train_batch_size=given.replies,
        max_completion_length=given.max_tokens,
        bf16=torch.cuda.is_available(),
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(given.model, reward, config, Dataset.from_list(rows))
    trainer.train()
    trainer.save_model(given.out)


if __name__ == "__main__":
    main()
