"""Prints the median milliseconds of a run in LiteRT or in ONNX Runtime, for `cargo xtask bench`.

Arguments: the peer's module, the model, the number of threads, the number of runs, and the shapes of the first inputs.
Inputs are like those of `ulna bench`.
"""

import os
import statistics
import sys
import timeit
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

RANDOM = np.random.default_rng(0)


def invent(shape: list[int], element: DTypeLike) -> NDArray[Any]:
    dtype, least, greatest = np.dtype(element), 0, 0
    if dtype.kind == "f":
        least, greatest = -1, 1
    elif dtype.kind in "iu" and dtype.itemsize <= 2:
        least, greatest = np.iinfo(dtype.name).min, np.iinfo(dtype.name).max
    return np.asarray(RANDOM.uniform(least, greatest, shape), dtype)


def litert(model: str, threads: int, shapes: list[list[int]]) -> Callable[[], object]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=model, num_threads=threads)
    for slot, shape in zip(interpreter.get_input_details(), shapes, strict=False):
        interpreter.resize_tensor_input(slot["index"], shape)
    interpreter.allocate_tensors()
    for slot in interpreter.get_input_details():
        interpreter.set_tensor(slot["index"], invent(slot["shape"], slot["dtype"]))
    return interpreter.invoke


def onnxruntime(model: str, threads: int, shapes: list[list[int]]) -> Callable[[], object]:
    # Its builds upload telemetry by default.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = threads
    session, feed = InferenceSession(model, options, providers=["CPUExecutionProvider"]), {}
    for port, shape in zip_longest(session.get_inputs(), shapes):
        element = port.type.removeprefix("tensor(").removesuffix(")")
        declared = [size if isinstance(size, int) else 1 for size in port.shape]
        feed[port.name] = invent(shape or declared, "float32" if element == "float" else element)
    return lambda: session.run(None, feed)


def main(peer: str, model: str, threads: str, runs: str, *shapes: str) -> None:
    prepare = {"ai_edge_litert": litert, "onnxruntime": onnxruntime}[peer]
    # LiteRT's C++ side announces its delegate on stderr, in the middle of the table.
    stderr = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        run = prepare(model, int(threads), [list(map(int, shape.split(","))) for shape in shapes])
        run()
    finally:
        os.dup2(stderr, 2)
    print(1e3 * statistics.median(timeit.repeat(run, number=1, repeat=int(runs))))


if __name__ == "__main__":
    main(*sys.argv[1:])
