"""The options of a session and of a run."""

from __future__ import annotations

import enum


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
