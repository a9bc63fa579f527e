"""Values, and the binding of a session's inputs and outputs to them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ._session import InferenceSession

# ONNX's numbers for the types of elements.
_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
ELEMENT_TYPES = {number: np.dtype(code) for number, code in _TYPES.items()}


def type_name(dtype: np.dtype[Any]) -> str:
    """Such as `tensor(float)`."""
    element = {"float32": "float", "float64": "double", "object": "string"}.get(dtype.name, dtype.name)
    return f"tensor({element})"


class OrtValue:
    """A tensor, which shares its memory with an array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """A value in the array's memory, or in a copy if that is not contiguous."""
        _require_cpu(device_type)
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Zeros."""
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> NDArray[Any]:
        """The array in the same memory."""
        return self._array

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        """Overwrites it with values of the same shape and type."""
        if (np_arr.shape, np_arr.dtype) != (self._array.shape, self._array.dtype):
            found = f"{type_name(np_arr.dtype)} of {list(np_arr.shape)}"
            raise ValueError(f"the value is {self.data_type()} of {self.shape()}, and cannot hold {found}")
        self._array[...] = np_arr

    def shape(self) -> list[int]:
        """Its sizes."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        """The address of its first element."""
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        """Where it lies."""
        return "cpu"

    def is_tensor(self) -> bool:
        """There are no other values."""
        return True


class IOBinding:
    """The inputs and outputs of runs. An output with memory of its own is copied there after each run."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, OrtValue] = {}
        # None for an output that each run allocates.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Makes an array an input."""
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Makes a value an input."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Makes the memory at an address an input. It must stay valid for as long as it is bound."""
        _require_cpu(device_type)
        self._inputs[name] = _value_at(buffer_ptr, shape, _dtype(element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output, in the memory at an address if one is given."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output at an address needs `element_type` and `shape`")
        else:
            self._outputs[name] = _value_at(buffer_ptr, shape, _dtype(element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Asks for an output in a value's memory."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The results of the last run, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of those."""
        return [result.numpy().copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets all inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets all outputs."""
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: there is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """Likewise."""

    def _feed(self) -> dict[str, NDArray[Any]]:
        if not self._outputs:
            raise ValueError("no output is bound")
        return {name: value.numpy() for name, value in self._inputs.items()}

    def _deliver(self, arrays: Sequence[NDArray[Any]]) -> None:
        self._results = []
        for (name, target), array in zip(self._outputs.items(), arrays):
            if not isinstance(array, np.ndarray):
                raise TypeError(f"output {name!r} is no tensor, so it cannot be bound; use `run`")
            if target is not None:
                target.update_inplace(array)
            self._results.append(target or OrtValue(array))


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise ValueError(f"there is no device {device_type!r}; values lie on 'cpu'")


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in ELEMENT_TYPES:
        raise ValueError(f"Ulna has no tensors of ONNX's type {element_type}")
    return ELEMENT_TYPES[element_type]


def _value_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> OrtValue:
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise ValueError("the address is null")
    memory = memoryview((ctypes.c_byte * size).from_address(address) if size else bytearray())
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))
