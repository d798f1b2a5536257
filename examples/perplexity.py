"""Streams a language model's logits into a run, and checks the perplexity against transformers'."""

import argparse
import math
import uuid
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from lossd import Client

BATCH_SIZE = 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a text file with a passage on each line")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--run", default=f"perplexity-{uuid.uuid4().hex[:8]}", help="a new run's name")
arguments = parser.parse_args()

passages = [line for line in arguments.text.read_text("utf-8-sig").splitlines() if line.strip()]
tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="right")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)

run = Client().runs.create(arguments.run, shift=True, tags={"model": arguments.model})
their_sum, their_count = 0.0, 0
with run.writer("main") as writer, torch.inference_mode():
    for start in range(0, len(passages), BATCH_SIZE):
        texts = passages[start : start + BATCH_SIZE]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        output = model(**batch, labels=labels)
        writer.add(output.logits, labels, ids=range(start, start + len(texts)))

        # transformers gives each batch's mean, and batches differ in their number of tokens.
        if count := int((labels[:, 1:] != -100).sum()):
            their_sum += output.loss.item() * count
            their_count += count

report = run.report()
ours, theirs = report.metrics["perplexity"], math.exp(their_sum / their_count)
low, high = report.intervals["perplexity"]
print(f"lossd         {ours:.4f} on {report.count} tokens, 95% interval {low:.1f} to {high:.1f}")
print(f"transformers  {theirs:.4f} on {their_count} tokens")
print(f"The run is {run.name}. Its most surprising tokens:")
for row in report.worst[:5]:
    print(f"  {row.loss:5.1f}  {tokenizer.decode(row.label)!r} in passage {row.id}")
assert math.isclose(ours, theirs, rel_tol=1e-4)  # transformers works in float32
