"""Continues a text with a language model, one token at a time. The KV cache stays in the session.

It takes the decoders that PyTorch's and optimum's exporters and onnxruntime-genai's builder write.

pip install 'tokenizers>=1' huggingface_hub
python generate.py "The capital of France is"
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import ulna
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

CONFIGURATIONS = ["generation_config.json", "genai_config.json", "config.json"]


def end_tokens(folder: Path) -> set[int]:
    """The tokens that end a text, by the configurations that the folder has."""
    tokens: set[int] = set()
    for name in CONFIGURATIONS:
        if (folder / name).exists():
            configuration = json.loads((folder / name).read_bytes())
            listed = configuration.get("model", configuration).get("eos_token_id")
            if listed is not None:
                tokens.update(np.ravel(listed).tolist())
    return tokens


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt")
parser.add_argument(
    "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on Hugging Face"
)
parser.add_argument("--file", default="onnx/model_q4.onnx", help="the model's file within it")
parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
arguments = parser.parse_args()

folder = Path(arguments.model)
if not folder.is_dir():
    files = ["tokenizer.json", *CONFIGURATIONS, f"{arguments.file}*"]
    folder = Path(snapshot_download(arguments.model, allow_patterns=files))
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
ends = end_tokens(folder)

# Each output `present.0.key` becomes the input `past_key_values.0.key` of the next run, and grows in place.
inputs = ulna.load(folder / arguments.file).inputs
past = [port for port in inputs if port.name.startswith("past_key_values")]
bindings = {port.name.replace("past_key_values", "present"): port.name for port in past}
session = ulna.load(folder / arguments.file, bind=bindings, last_row=["logits"]).session()
cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), port.dtype) for port in past}

print(arguments.prompt, end="")
ids, seen = tokenizer.encode(arguments.prompt, padding=None).ids, 0
text = tokenizer.decode_stream(ids, skip_special_tokens=True)
seconds = []
for _ in range(arguments.tokens):
    known = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, seen + len(ids))),
        "position_ids": np.arange(seen, seen + len(ids))[None],
        "use_cache_branch": np.array([seen > 0]),
    }
    feed = {port.name: known[port.name].astype(port.dtype) for port in inputs if port.name in known}
    start = time.perf_counter()
    logits = session.run(**feed, **cache)["logits"]
    seconds.append(time.perf_counter() - start)
    token = int(logits[0, -1].argmax())
    if token in ends:
        break
    print(text.step(token) or "", end="", flush=True)
    ids, seen, cache = [token], seen + len(ids), {}
print()
if len(seconds) > 1:
    rate = (len(seconds) - 1) / sum(seconds[1:])
    print(f"the prompt took {seconds[0]:.2f} s; then {rate:.1f} tokens a second", file=sys.stderr)
