"""The examples, on folders with models so small that their answers can be worked out by hand."""

import subprocess
import sys
from pathlib import Path

import pytest

onnx = pytest.importorskip("onnx")
tokenizers = pytest.importorskip("tokenizers", minversion="1")

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven"]

# Each word is a direction of its own.
ENCODER = """
encoder (int64[B, N] input_ids) => (float[B, N, 8] tokens) <int64 words = {8}, float[2] values = {0, 1}> {
    tokens = OneHot(input_ids, words, values)
}"""

# The next word is the sum of all so far, modulo 8.
DECODER = """
decoder (int64[1, N] input_ids, float[1, 1, P, 1] "past_key_values.0.key")
    => (float[1, 1, 8] logits, float[1, 1, T, 1] "present.0.key")
    <int64 words = {8}, float[2] values = {0, 1}, int64[4] column = {1, 1, -1, 1}, int64[2] axes = {2, 3}> {
    numbers = Cast<to = 1>(input_ids)
    keys = Reshape(numbers, column)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", keys)
    sum = ReduceSum<keepdims = 0>("present.0.key", axes)
    total = Cast<to = 7>(sum)
    word = Mod(total, words)
    logits = OneHot(word, words, values)
}"""


def run_example(name, graph, folder, *arguments):
    onnx.save(onnx.parser.parse_model(HEADER + graph), folder / "model.onnx")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "zero"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    script = Path(__file__).parents[1] / "examples" / name
    command = [sys.executable, script, "--model", folder, "--file", "model.onnx", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_embedding_leaves_out_the_padding(tmp_path):
    printed = run_example("embed.py", ENCODER, tmp_path, "one two", "one", "three four five")
    assert printed.splitlines() == [" 1.00  one two", " 0.71  one", " 0.00  three four five"]


def test_generating_keeps_the_cache_between_tokens(tmp_path):
    printed = run_example("generate.py", DECODER, tmp_path, "one two", "--tokens", "4")
    assert printed == "one two three six four zero\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [("config.json", '{"eos_token_id": [7, 4]}'), ("genai_config.json", '{"model": {"eos_token_id": 4}}')],
)
def test_generating_stops_at_the_end_token_and_tells_its_speed(tmp_path, capfd, name, text):
    (tmp_path / name).write_text(text)
    assert run_example("generate.py", DECODER, tmp_path, "one two") == "one two three six\n"
    assert "tokens a second" in capfd.readouterr().err
