"""Inference sessions."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ulna import _native

from ._binding import IOBinding, type_name
from ._options import RunOptions, SessionOptions
from ._pool import SessionPool

if TYPE_CHECKING:
    _Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

PROVIDER = "CPUExecutionProvider"
# A model is compiled again for each set of initializers that a run feeds. So many of these are kept.
_KEPT_VARIANTS = 4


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
        model = _native.load_onnx(path_or_bytes, self._options.intra_op_num_threads or None)
        inputs, initializers, outputs, self._metadata = _native.describe_onnx(model)
        self._inputs = _arguments(model.inputs, inputs)
        self._outputs = _arguments(model.outputs, outputs)
        self._overridable = {name: NodeArg(name, kind, shape or []) for name, kind, shape in initializers if kind}
        shapes = {name: shape for name, _, shape in inputs + initializers}
        numbers = itertools.count()
        self._pool = SessionPool(model, shapes, numbers)

        @functools.lru_cache(_KEPT_VARIANTS)
        def pool_with_inputs(initializers: tuple[str, ...]) -> SessionPool:
            return SessionPool(_native.feed_initializers(model, initializers), shapes, numbers)

        self._pool_with_inputs = pool_with_inputs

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
        pool = self._pool
        if self._overridable and (fed := self._overridable.keys() & input_feed.keys()):
            pool = self._pool_with_inputs(tuple(sorted(fed)))
        return pool.run(output_names, input_feed)

    def io_binding(self) -> IOBinding:
        """An empty set of inputs and outputs for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on a binding's inputs, and leaves the results in its outputs."""
        iobinding._deliver(self.run(list(iobinding._outputs), iobinding._feed(), run_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with the shapes that the file declares."""
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that are also inputs. They are constants, except in a run that feeds them."""
        return list(self._overridable.values())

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


def _arguments(ports: Sequence[_native.Port], declared: Sequence[_native._Declared]) -> list[NodeArg]:
    arguments = []
    for port, (_, declared_type, shape) in zip(ports, declared):
        kind = declared_type or type_name(port.dtype)
        arguments.append(NodeArg(port.name, kind, shape if shape and kind.startswith("tensor") else []))
    return arguments
