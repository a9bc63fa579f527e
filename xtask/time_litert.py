"""Prints the median milliseconds of LiteRT's `invoke`, for `cargo xtask bench --vs-litert`.

Arguments: the model, the number of threads and the number of runs. Inputs are like those of `ulna bench`.
"""

import os
import statistics
import sys
import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def prepare(model: str, threads: int) -> Interpreter:
    interpreter = Interpreter(model_path=model, num_threads=threads)
    interpreter.allocate_tensors()
    random = np.random.default_rng(0)
    for slot in interpreter.get_input_details():
        dtype, least, greatest = np.dtype(slot["dtype"]), 0, 0
        if dtype.kind == "f":
            least, greatest = -1, 1
        elif dtype.kind in "iu" and dtype.itemsize <= 2:
            least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        interpreter.set_tensor(slot["index"], np.asarray(random.uniform(least, greatest, slot["shape"]), dtype))
    interpreter.invoke()
    return interpreter


def time_run(interpreter: Interpreter) -> float:
    start = time.perf_counter()
    interpreter.invoke()
    return (time.perf_counter() - start) * 1e3


def main(model: str, threads: str, runs: str) -> None:
    # LiteRT's C++ side announces its delegate on stderr, in the middle of the table.
    stderr = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        interpreter = prepare(model, int(threads))
    finally:
        os.dup2(stderr, 2)
    print(statistics.median(time_run(interpreter) for _ in range(int(runs))))


if __name__ == "__main__":
    main(*sys.argv[1:])
