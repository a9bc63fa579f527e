"""Inference sessions."""

from __future__ import annotations

import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna import _native

from ._binding import IOBinding, type_name
from ._options import RunOptions, SessionOptions

if TYPE_CHECKING:
    _Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

PROVIDER = "CPUExecutionProvider"
# How far apart two of Ulna's sessions start in a random generator's sequence. Drawing that many numbers takes years.
_GENERATOR_STRIDE = 1 << 50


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
        # Popular programs read these three.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._providers = self.get_providers()
        self._provider_options = self.get_provider_options()
        self._model = _native.load_onnx(path_or_bytes, self._options.intra_op_num_threads or None)
        inputs, outputs, self._metadata = _native.describe_onnx(self._model)
        self._inputs = [_argument(port, *declared) for port, declared in zip(self._model.inputs, inputs)]
        self._outputs = [_argument(port, *declared) for port, declared in zip(self._model.outputs, outputs)]
        # These may have shapes for which the model must be read again.
        self._narrowed = [
            (port.name, declared)
            for port, (_, declared) in zip(self._model.inputs, inputs)
            if declared is None or [not isinstance(size, int) for size in declared] != list(map(bool, port.dimensions))
        ]
        self._session_numbers = itertools.count()
        self._idle = [self._new_session()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. An input is an array of its type, or nested lists.

        A sequence is a list of arrays, an optional may be None, and a map is a dict.
        """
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

    def io_binding(self) -> IOBinding:
        """An empty set of inputs and outputs for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on a binding's inputs, and leaves the results in its outputs."""
        iobinding._deliver(self.run(list(iobinding._outputs), iobinding._feed(), run_options))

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
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The processor's, which has none."""
        return {PROVIDER: {}}

    def set_providers(
        self, providers: _Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Warns of each that is not the processor's, as ONNX Runtime does of those that it lacks."""
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != PROVIDER:
                warnings.warn(f"provider {name!r} is not available; {PROVIDER!r} is used", stacklevel=2)


def _argument(port: _native.Port, declared_type: str | None, shape: list[int | str | None] | None) -> NodeArg:
    kind = declared_type or type_name(port.dtype)
    return NodeArg(port.name, kind, shape if shape and kind.startswith("tensor") else [])


def _checked_shape(name: str, declared: list[int | str | None] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    if declared is not None:
        sizes_fit = all(own == size or not isinstance(own, int) for own, size in zip(declared, shape))
        if len(declared) != len(shape) or not sizes_fit:
            raise ValueError(f"input {name!r} must have shape {declared}, but has {list(shape)}")
    return shape
