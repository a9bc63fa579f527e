"""Embeds sentences, and prints how alike each is to the first.

pip install 'tokenizers>=1' huggingface_hub
python embed.py "A cat sits on the mat." "A kitten lies on a rug." "Shares fell on Monday."
"""

import argparse
from pathlib import Path

import numpy as np
import ulna
from huggingface_hub import snapshot_download
from tokenizers import Padding, Tokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", nargs="+")
parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a folder, or a name on Hugging Face")
parser.add_argument("--file", default="onnx/model.onnx", help="the model's file within it")
arguments = parser.parse_args()

folder = Path(arguments.model)
if not folder.is_dir():
    folder = Path(snapshot_download(arguments.model, allow_patterns=["tokenizer.json", f"{arguments.file}*"]))
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
model = ulna.load(folder / arguments.file)

encoded = tokenizer.encode_batch(arguments.sentences, padding=Padding())
ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
tokens = model.session().run(**{port.name: known[port.name] for port in model.inputs})[0]

# A sentence is the mean of its tokens.
embeddings = (tokens * mask[..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
for sentence, likeness in zip(arguments.sentences, embeddings @ embeddings[0], strict=True):
    print(f"{likeness:5.2f}  {sentence}")
