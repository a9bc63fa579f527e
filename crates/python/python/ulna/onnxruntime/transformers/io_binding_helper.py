"""Translates between ONNX Runtime's names of types and NumPy's and PyTorch's."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.onnxruntime._binding import ELEMENT_TYPES, type_name

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from ulna.onnxruntime import InferenceSession, NodeArg

_NUMBERS = {type_name(dtype): number for number, dtype in ELEMENT_TYPES.items()}


class TypeHelper:
    """PyTorch is imported only by the methods that need it."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        """Such as `tensor(float)`."""
        return _find("input", ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        """Such as `tensor(float)`."""
        return _find("output", ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        """ONNX's number for the type of the elements."""
        if ort_type not in _NUMBERS:
            raise ValueError(f"Ulna has no values of the type {ort_type}")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        """Such as `numpy.float32`."""
        scalar: type[Any] = ELEMENT_TYPES[TypeHelper.ort_type_to_onnx_type(ort_type)].type
        return scalar

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> object:
        """Such as `torch.float32`."""
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: DTypeLike) -> object:
        """Both have the same names for their types."""
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: object) -> type[Any]:
        """The reverse."""
        scalar: type[Any] = np.dtype(str(torch_type).removeprefix("torch.")).type
        return scalar

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[Any]]:
        """NumPy's type for each input and output."""
        ports = ort_session.get_inputs() + ort_session.get_outputs()
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, object]:
        """PyTorch's type for each input and output."""
        types = TypeHelper.get_io_numpy_type_map(ort_session)
        return {name: TypeHelper.numpy_type_to_torch_type(scalar) for name, scalar in types.items()}


def _find(what: str, ports: list[NodeArg], name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise ValueError(f"there is no {what} {name!r}")
