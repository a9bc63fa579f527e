"""ONNX Runtime's inference sessions, on Ulna. It stands in for `onnxruntime`."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    _Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_PROVIDER = "CPUExecutionProvider"
# How far apart two of Ulna's sessions start in a random generator's sequence. Drawing that many numbers takes years.
_GENERATOR_STRIDE = 1 << 50


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """`intra_op_num_threads` is the most threads of one run, or 0 for one on each fast core.

    The others only tune ONNX Runtime, or have it write files for its own use. They have no effect.
    """

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.use_deterministic_compute = False
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.optimized_model_filepath = ""
        self.profile_file_prefix = "onnxruntime_profile_"
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value that was added for a key."""
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: the dimension takes that size as it takes any other."""


class RunOptions:
    """With `terminate` set, a run does not start. One that has started goes on to its end."""

    def __init__(self) -> None:
        self.terminate = False
        self.only_execute_path_to_fetches = False
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each size is a number, the name of a dynamic dimension, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, given by its path or its contents. Several threads may call `run` at once.

    A file may be changed or deleted once the session exists.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)
        self._model = _native.load_onnx(path_or_bytes, self._options.intra_op_num_threads or None)
        inputs, outputs, self._metadata = _native.describe_onnx(self._model)
        self._inputs = [_argument(port, shape) for port, shape in zip(self._model.inputs, inputs)]
        self._outputs = [_argument(port, shape) for port, shape in zip(self._model.outputs, outputs)]
        # These may have shapes for which the model must be read again.
        self._narrowed = [
            (port.name, declared)
            for port, declared in zip(self._model.inputs, inputs)
            if declared is None or [not isinstance(size, int) for size in declared] != list(map(bool, port.dimensions))
        ]
        self._session_numbers = itertools.count()
        self._idle = [self._new_session()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them. An input is an array of its type, or nested lists."""
        if run_options is not None and run_options.terminate:
            raise RuntimeError("the run's options say to terminate")
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._new_session()
        try:
            for name, declared in self._narrowed:
                if name in input_feed:
                    session.resize_input(name, _checked_shape(name, declared, np.shape(input_feed[name])))
            outputs = session.run(**input_feed)
            return [outputs[name] for name in output_names] if output_names else list(outputs)
        except (KeyError, TypeError) as error:
            raise ValueError(*error.args) from None
        finally:
            self._idle.append(session)

    def _new_session(self) -> _native.Session:
        """Each thread that is within `run` needs its own, which must not draw the random numbers of another."""
        session = self._model.session()
        start = np.array(next(self._session_numbers) * _GENERATOR_STRIDE, np.int64)
        # The only states of an ONNX model are the counters of its generators.
        for name in session.states():
            session.set_state(name, start)
        return session

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with the shapes that the file declares."""
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: an initializer is a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says of itself."""
        entries = dict(self._metadata)
        fields = ("producer_name", "graph_name", "graph_description", "domain", "description", "version")
        producer, graph, about_graph, domain, about, version = (entries.pop(f"onnx.{name}", "") for name in fields)
        return ModelMetadata(producer, graph, about_graph, domain, about, int(version or 0), entries)

    def get_session_options(self) -> SessionOptions:
        """Those that it was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The processor's."""
        return [_PROVIDER]

    def set_providers(
        self, providers: _Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Warns of each that is not the processor's, as ONNX Runtime does of those that it lacks."""
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != _PROVIDER:
                warnings.warn(f"provider {name!r} is not available; {_PROVIDER!r} is used", stacklevel=2)


def _argument(port: _native.Port, declared: list[int | str | None] | None) -> NodeArg:
    element = {"float32": "float", "float64": "double"}.get(port.dtype.name, port.dtype.name)
    return NodeArg(port.name, f"tensor({element})", declared or [])


def _checked_shape(name: str, declared: list[int | str | None] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    if declared is not None:
        sizes_fit = all(own == size or not isinstance(own, int) for own, size in zip(declared, shape))
        if len(declared) != len(shape) or not sizes_fit:
            raise ValueError(f"input {name!r} must have shape {declared}, but has {list(shape)}")
    return shape


def get_available_providers() -> list[str]:
    """The processor's."""
    return [_PROVIDER]


def get_device() -> str:
    """Where sessions run."""
    return "CPU"


def disable_telemetry_events() -> None:
    """Has no effect: there are none."""


def set_default_logger_severity(level: int) -> None:
    """Has no effect."""
