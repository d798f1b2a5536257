"""Builds a similarity from what the class names mean, and evaluates a classifier with it."""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from lossd import Client

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("logits", type=Path, help="an npy file of N × C logits")
parser.add_argument("labels", type=Path, help="an npy file of N class indices")
parser.add_argument("names", type=Path, help="a text file of C class names, in column order")
parser.add_argument("--lower-bound", type=float, default=0.4, help="the cosine that earns nothing")
arguments = parser.parse_args()

lines = arguments.names.read_text("utf-8-sig").splitlines()
names = [line.strip() for line in lines if line.strip()]
phrases = [name.replace("_", " ") for name in names]
tokens = AutoTokenizer.from_pretrained(ENCODER)(phrases, padding=True, return_tensors="pt")
with torch.inference_mode():
    states = AutoModel.from_pretrained(ENCODER)(**tokens).last_hidden_state
# This encoder's embedding is the mean over a phrase's tokens; a cosine needs only their sum.
vectors = (states * tokens.attention_mask.unsqueeze(-1)).sum(1)

client = Client()
entry = client.similarities.from_embeddings(
    "class-names", vectors, lower_bound=arguments.lower_bound, classes=names
)
logits, labels = np.load(arguments.logits, mmap_mode="r"), np.load(arguments.labels)
print(client.evaluate(logits, labels, similarity=entry.ref))
