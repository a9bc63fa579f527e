"""Continues a text with a language model, one token at a time. The KV cache stays in the session.

pip install 'tokenizers>=1' huggingface_hub
python generate.py "The capital of France is"
"""

import argparse
from pathlib import Path

import numpy as np
import ulna
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt")
parser.add_argument(
    "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on Hugging Face"
)
parser.add_argument("--file", default="onnx/model_q4.onnx", help="the model's file within it")
parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
arguments = parser.parse_args()

folder = Path(arguments.model)
if not folder.is_dir():
    folder = Path(snapshot_download(arguments.model, allow_patterns=["tokenizer.json", f"{arguments.file}*"]))
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()

# Each output `present.0.key` becomes the input `past_key_values.0.key` of the next run, without a copy.
inputs = ulna.load(folder / arguments.file).inputs
past = [port for port in inputs if port.name.startswith("past_key_values")]
bindings = {port.name.replace("past_key_values", "present"): port.name for port in past}
session = ulna.load(folder / arguments.file, bind=bindings).session()
cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), port.dtype) for port in past}

print(arguments.prompt, end="")
ids, seen = tokenizer.encode(arguments.prompt, padding=None).ids, 0
text = tokenizer.decode_stream(ids, skip_special_tokens=True)
for _ in range(arguments.tokens):
    positions = np.arange(seen, seen := seen + len(ids))
    known = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, seen), np.int64),
        "position_ids": positions[None],
    }
    logits = session.run(**{port.name: known[port.name] for port in inputs if port.name in known}, **cache)["logits"]
    ids, cache = [int(logits[0, -1].argmax())], {}
    print(text.step(ids[0]) or "", end="", flush=True)
print()
