"""ONNX Runtime's inference sessions, on Ulna. It stands in for `onnxruntime`."""

import sys

from ._binding import IOBinding, OrtValue
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._session import PROVIDER as _PROVIDER
from ._session import InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
]

# The release of ONNX Runtime whose interface this follows. Programs compare it.
__version__ = "1.32.0"


def install() -> None:
    """Makes `import onnxruntime` give this package for the rest of the process, whether or not the real one is there."""
    for name in list(sys.modules):
        if name.startswith("onnxruntime."):
            del sys.modules[name]
    # Python finds the submodules through this package's path.
    sys.modules["onnxruntime"] = sys.modules[__name__]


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
