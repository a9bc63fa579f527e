"""The native sessions behind an `InferenceSession`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ulna import _native

# How far apart two of Ulna's sessions start in a random generator's sequence. Drawing that many numbers takes years.
_GENERATOR_STRIDE = 1 << 50


class SessionPool:
    """A compiled model, with a session for each thread that is running it."""

    def __init__(
        self, model: _native.Model, shapes: Mapping[str, list[int | str | None] | None], numbers: Iterator[int]
    ) -> None:
        """`shapes` are those that the file declares. `numbers` gives each session another one."""
        self._model = model
        self._numbers = numbers
        self._scalars = [port.name for port in model.inputs if shapes[port.name] == []]
        # These may have shapes for which the model must be read again.
        self._narrowed: dict[str, list[int | str | None] | None] = {}
        for port in model.inputs:
            declared = shapes[port.name]
            if declared is None or [not isinstance(size, int) for size in declared] != list(map(bool, port.dimensions)):
                self._narrowed[port.name] = declared
        self._idle = [self._new_session()]

    def run(self, output_names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[Any]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._new_session()
        narrowed = self._narrowed
        try:
            for name, declared in narrowed.items():
                if name in feed:
                    session.resize_input(name, _checked_shape(name, declared, np.shape(feed[name])))
            outputs = session.run(**feed)
            return [outputs[name] for name in output_names] if output_names else list(outputs)
        except (KeyError, TypeError) as error:
            raise ValueError(*error.args) from None
        except ValueError:
            # ONNX Runtime takes any shape for a scalar. Looking for one only now costs other callers nothing.
            reshaped = [name for name in self._scalars if name not in narrowed and np.ndim(feed.get(name, 0))]
            if not reshaped:
                raise
        finally:
            self._idle.append(session)
        self._narrowed = self._narrowed | dict.fromkeys(reshaped)
        return self.run(output_names, feed)

    def _new_session(self) -> _native.Session:
        """No session may draw the random numbers of another."""
        session = self._model.session()
        start = np.array(next(self._numbers) * _GENERATOR_STRIDE, np.int64)
        # The only states of an ONNX model are the counters of its generators.
        for name in session.states():
            session.set_state(name, start)
        return session


def _checked_shape(name: str, declared: list[int | str | None] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    if declared is not None:
        sizes_fit = all(own == size or not isinstance(own, int) for own, size in zip(declared, shape))
        if len(declared) != len(shape) or not sizes_fit:
            raise ValueError(f"input {name!r} must have shape {declared}, but has {list(shape)}")
    return shape
