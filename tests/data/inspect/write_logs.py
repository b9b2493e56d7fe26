"""Has Inspect write sums.eval and sums.json, with its mock model. It needs inspect-ai 0.3.299.

Run it here, after `causalsweep cases sums.toml --out cases.jsonl`.
"""

import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import inspect_ai
from inspect_ai.dataset import json_dataset
from inspect_ai.log import write_eval_log
from inspect_ai.model import ContentReasoning, ContentText, ModelOutput, ModelUsage, get_model

asked = Counter()


def reply(messages, *_):
    """1 + 10 is right twice; 2 + 10 is wrong, and then cut off; 3 + 10 is right, and then fails."""
    number = int(re.search(r"\d", messages[-1].text)[0])
    asked[number] += 1
    if number == 3 and asked[number] == 2:
        raise RuntimeError("the mock model is down")
    parts = [ContentReasoning(reasoning="Answer: 0"), ContentText(text=f"Answer: {number + 10}")]
    stop = "max_tokens" if number == 2 and asked[number] == 2 else "stop"
    output = ModelOutput.from_content("mock-1", "Answer: 99" if number == 2 else parts, stop)
    output.usage = ModelUsage(input_tokens=15, input_tokens_cache_read=5, output_tokens=4)
    return output


with TemporaryDirectory() as scratch:
    (log,) = inspect_ai.eval(
        inspect_ai.Task(json_dataset("cases.jsonl"), name="sums"),
        get_model("mockllm/model", custom_outputs=reply),
        epochs=2,
        max_samples=1,
        fail_on_error=False,
        log_dir=scratch,
        display="none",
        ctl_server=False,
    )
    # These hold paths of the machine.
    log.eval.dataset.location, log.eval.model_args, log.eval.revision = None, {}, None
    for sample in log.samples:
        if sample.error:
            sample.error.traceback = sample.error.traceback_ansi = ""
            sample.events = []
    for kind in "eval", "json":
        Path(f"sums.{kind}").unlink(missing_ok=True)
        write_eval_log(log, f"sums.{kind}", kind)
