"""LiteRT's interpreter, on Ulna. It stands in for `tflite_runtime.interpreter` and `ai_edge_litert.interpreter`."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

# Any other type of the file format has the name of NumPy's.
_DTYPES = {
    "BOOL": np.bool_,
    "STRING": np.bytes_,
    "RESOURCE": np.object_,
    "VARIANT": np.object_,
    "INT2": np.int8,
    "INT4": np.int8,
    "UINT4": np.uint8,
    "BFLOAT16": np.void,
    "": np.void,
}


class OpResolverType(enum.Enum):
    """Chooses among LiteRT's kernels. Ulna runs its own for each."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    """Carries the options of Arm NN's or Ulna's delegate to an `Interpreter`. No library is loaded."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> None:
        name = os.path.basename(library).lower().removeprefix("lib")
        if not name.startswith(("armnndelegate.", "ulna_delegate.")):
            raise ValueError(
                f"Ulna stands in for Arm NN's delegate and its own, and cannot load {os.fspath(library)!r}"
            )
        self._options = _native.DelegateOptions([(str(key), str(value)) for key, value in (options or {}).items()])


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Delegate:
    """Takes the options of `libarmnnDelegate.so` or `libulna_delegate.so`. Any other library is a ValueError."""
    return Delegate(library, options)


class Interpreter:
    """Runs a `.tflite` model. A tensor's index is its number in the file. It serves one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        """Takes either a path or the contents of a file. Options that only tune LiteRT have no effect.

        A file may be changed or deleted once this returns.
        """
        model = os.fsdecode(model_path) if model_path else model_content
        if not model or (model_path and model_content):
            raise ValueError("exactly one of `model_path` and `model_content` must be given")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"`num_threads` must be an int of at least 1, but is {num_threads!r}")
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise ValueError(f"{experimental_op_resolver_type!r} is no OpResolverType")
        if experimental_preserve_all_tensors:
            raise ValueError("Ulna does not keep the tensors between operators; `ulna run --dump-layers` writes them")
        delegates = experimental_delegates or []
        if not all(isinstance(delegate, Delegate) for delegate in delegates):
            raise ValueError("a delegate must come from `ulna.litert.load_delegate`")
        # The first would take the whole model.
        self._native = _native.Interpreter(model, delegates[0]._options if delegates else None, num_threads)
        self._subgraphs = self._native.subgraphs()
        self._signatures = {
            name: (at, dict(inputs), dict(outputs)) for name, at, inputs, outputs in self._native.signatures()
        }
        self.experimental_compress_quantization_zero_points = experimental_compress_quantization_zero_points

    def allocate_tensors(self) -> None:
        """Prepares for the inputs' shapes. It must come before the first run, and after each resize."""
        self._native.allocate(0)

    def invoke(self) -> None:
        """Runs the model, with the GIL released."""
        self._native.invoke(0)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies an array of the same type and shape into an input or a variable tensor."""
        self._native.set(0, tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an input, an output, a variable tensor or a constant."""
        return self._native.get(subgraph_index, tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives a view of an input or an output. While one exists, the interpreter refuses to run."""
        return lambda: self._native.view(tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Gives an input another shape. If `strict`, only its dynamic dimensions may change.

        An output may be resized too. `allocate_tensors` then gives it the shape that follows from the inputs.
        """
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"a shape must be a list of sizes, but is {tensor_size!r}")
        self._native.resize(0, input_index, shape.tolist(), bool(strict))

    def reset_all_variables(self) -> None:
        """Resets the variable tensors, such as an LSTM's state. As in LiteRT, resource variables stay."""
        self._native.reset_variables()

    def get_input_details(self) -> list[dict[str, Any]]:
        """The name, index, shape, type and quantization of each input."""
        return [self._get_tensor_details(tensor, 0) for tensor in self._subgraphs[0][1]]

    def get_output_details(self) -> list[dict[str, Any]]:
        """The same of each output."""
        return [self._get_tensor_details(tensor, 0) for tensor in self._subgraphs[0][2]]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """The same of every tensor. One between two operators has the shape that the file stores."""
        if not 0 <= subgraph_index < len(self._subgraphs):
            raise ValueError(f"there is no subgraph {subgraph_index}, only {len(self._subgraphs)}")
        return [
            self._get_tensor_details(tensor, subgraph_index) for tensor in range(self._subgraphs[subgraph_index][0])
        ]

    def num_subgraphs(self) -> int:
        """The number of subgraphs in the file."""
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's inputs and outputs."""
        return {
            name: {"inputs": [*inputs], "outputs": [*outputs]}
            for name, (_, inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A function that runs a signature. The key may be left out if there is only one."""
        if signature_key is None and len(self._signatures) != 1:
            raise ValueError(f"a key must choose among the signatures {[*self._signatures]}")
        return SignatureRunner(self, next(iter(self._signatures)) if signature_key is None else signature_key)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        name, element, shape, dynamic_shape, scales, zero_points, axis = self._native.details(
            subgraph_index, tensor_index
        )
        return {
            "name": name,
            "index": int(tensor_index),
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(dynamic_shape or shape, np.int32),
            "dtype": _DTYPES.get(element) or np.dtype(element.lower()).type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == len(zero_points) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": axis,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }


class SignatureRunner:
    """Runs one signature of an `Interpreter`. All of them share the model's state."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        if signature_key not in interpreter._signatures:
            raise ValueError(f"there is no signature {signature_key!r}; the choices are {[*interpreter._signatures]}")
        self._interpreter = interpreter
        self._subgraph, self._inputs, self._outputs = interpreter._signatures[signature_key]

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Takes each input by name, resizes it to its array, and gives the outputs by name."""
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {[*self._inputs]}, but is given {[*inputs]}")
        native, subgraph = self._interpreter._native, self._subgraph
        for name, value in inputs.items():
            native.resize(subgraph, self._inputs[name], np.shape(value), False)
        native.allocate(subgraph)
        for name, value in inputs.items():
            native.set(subgraph, self._inputs[name], value)
        native.invoke(subgraph)
        return {name: native.get(subgraph, tensor) for name, tensor in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        """By name, what `Interpreter.get_input_details` tells."""
        return {name: self._interpreter._get_tensor_details(at, self._subgraph) for name, at in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        """The same of each output."""
        return {name: self._interpreter._get_tensor_details(at, self._subgraph) for name, at in self._outputs.items()}
