"""The library that ULNA_DELEGATE names, in `ai-edge-litert` or in `tflite-runtime`, whichever is installed."""

import os

import archive
import numpy as np
import pytest

try:
    from ai_edge_litert import interpreter as litert
except ImportError:
    from tflite_runtime import interpreter as litert

LIBRARY = os.environ.get("ULNA_DELEGATE", "target/release/libulna_delegate.so")
RECORDINGS = archive.read()
PLAIN = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
WHOLE = {"disable-tflite-runtime-fallback": True}


def delegated(name, options=None):
    delegates = [litert.load_delegate(LIBRARY, options)]
    return litert.Interpreter(
        model_content=RECORDINGS[name].model, experimental_delegates=delegates, experimental_op_resolver_type=PLAIN
    )


def pieces(interpreter):
    return [node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE"]


def stays_with_litert(name):
    """Whether a model has an operator that calls a subgraph, shares a resource, or has what is not read from C structs."""
    kinds = (
        "IF",
        "WHILE",
        "VAR_HANDLE",
        "HASHTABLE",
        "STABLEHLO_COMPOSITE",
        "STABLEHLO_GATHER",
        "STABLEHLO_PAD",
        "STABLEHLO_REDUCE_WINDOW",
        "STABLEHLO_SCATTER",
    )
    interpreter = litert.Interpreter(model_content=RECORDINGS[name].model, experimental_op_resolver_type=PLAIN)
    return any(node["op_name"] in kinds for node in interpreter._get_ops_details()) or any(
        part in name for part in ("narrower_than_a_byte", "blocks_with_a_shape")
    )


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_recorded_answers_hold_and_come_from_ulna(name):
    if "blocks" in name and litert.__name__.startswith("tflite_runtime"):
        pytest.skip("this LiteRT drops a quantization in blocks")
    try:
        shared = stays_with_litert(name)
    except (ValueError, RuntimeError, UnicodeError) as error:
        pytest.skip(f"this LiteRT cannot read the model: {error}")
    RECORDINGS[name].replay(delegated(name, {} if shared else WHOLE))


def test_a_model_is_shared_with_litert_s_kernels_and_its_weights_stay_constant(capfd):
    name = "float16_weights_around_a_variable/float32"
    interpreter = delegated(name, {"backends": "CpuAcc,CpuRef", "logging-severity": "debug"})
    RECORDINGS[name].replay(interpreter)
    assert len(pieces(interpreter)) > 1
    log = capfd.readouterr().err
    assert "left to LiteRT: READ_VARIABLE" in log
    # The fast backends take no convolution whose weights are an input.
    assert "run on cpu-ref" not in log
    with pytest.raises((ValueError, RuntimeError), match="fallback is disabled"):
        delegated(name, WHOLE)


def test_a_node_that_no_listed_backend_takes_is_left():
    for name, count in (("FAKE_QUANT/float32", 0), ("CONV_2D/float32", 1)):
        interpreter = delegated(name, {"backends": "CpuAcc"})
        RECORDINGS[name].replay(interpreter)
        assert len(pieces(interpreter)) == count


def around_a_lookup():
    """ABS, then HASHTABLE_LOOKUP of row 7 among the keys 3 and 7, which only LiteRT has, and then NEG."""
    schema, flatbuffers = pytest.importorskip("ai_edge_litert.schema_py_generated"), pytest.importorskip("flatbuffers")
    kinds, types = schema.BuiltinOperator, schema.TensorType
    tensors = (
        [((2, 2), types.FLOAT32, 0)] * 2
        + [((1,), types.INT32, 1), ((2,), types.INT32, 2), ((1,), types.UINT8, 0)]
        + [((1, 2), types.FLOAT32, 0)] * 2
    )
    nodes = [(kinds.ABS, [0], [1]), (kinds.HASHTABLE_LOOKUP, [2, 3, 1], [5, 4]), (kinds.NEG, [5], [6])]
    graph = schema.SubGraphT(
        tensors=[
            schema.TensorT(shape=shape, type=kind, buffer=buffer, name=f"t{at}")
            for at, (shape, kind, buffer) in enumerate(tensors)
        ],
        operators=[
            schema.OperatorT(opcodeIndex=at, inputs=inputs, outputs=outputs)
            for at, (_, inputs, outputs) in enumerate(nodes)
        ],
        inputs=[0],
        outputs=[6],
    )
    codes = [schema.OperatorCodeT(deprecatedBuiltinCode=kind, builtinCode=kind) for kind, _, _ in nodes]
    buffers = [schema.BufferT(data=np.array(numbers, "i4").view("u1")) for numbers in ([], [7], [3, 7])]
    builder = flatbuffers.Builder()
    builder.Finish(
        schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers).Pack(builder), b"TFL3"
    )
    return bytes(builder.Output())


def test_an_operator_that_only_litert_has_runs_between_two_pieces():
    delegates = [litert.load_delegate(LIBRARY)]
    interpreter = litert.Interpreter(
        model_content=around_a_lookup(), experimental_delegates=delegates, experimental_op_resolver_type=PLAIN
    )
    (found,) = archive.answer(interpreter, archive.Run("", [np.array([[1, -2], [-3, 4]], "f4")], []))
    assert found.tolist() == [[-3, -4]]
    assert len(pieces(interpreter)) == 2


def test_the_body_of_a_loop_is_delegated_by_itself(capfd):
    name = next(name for name in RECORDINGS if name.startswith("WHILE"))
    RECORDINGS[name].replay(delegated(name, {"logging-severity": "info"}))
    assert "layers run on" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["CONV_2D/float32", "open_batch/float32"])
def test_it_follows_resized_inputs(name):
    recording, random = RECORDINGS[name], np.random.default_rng(0)
    ours, plain = (
        delegated(name, WHOLE),
        litert.Interpreter(model_content=recording.model, experimental_op_resolver_type=PLAIN),
    )
    for batch, more in ((3, 0), (1, 2), (5, 1), (1, 2)):
        _, rows, *rest = recording.runs[0].inputs[0].shape
        run = archive.Run("", [random.random((batch, rows + more, *rest), np.float32)], [])
        recording.check(archive.answer(ours, run)[0], archive.answer(plain, run)[0])
    with pytest.raises(RuntimeError, match="ulna: "):
        archive.answer(ours, archive.Run("", [np.zeros((1,) * 9, "f4")], []))
    recording.replay(ours)


def test_litert_resets_the_state():
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM/float32"
    interpreter, first = delegated(name, WHOLE), RECORDINGS[name].runs[0]
    RECORDINGS[name].replay(interpreter)
    assert not np.allclose(archive.answer(interpreter, first)[0], first.outputs[0], atol=1e-3)
    interpreter.reset_all_variables()
    np.testing.assert_allclose(archive.answer(interpreter, first)[0], first.outputs[0], atol=1e-4)


def test_each_signature_has_a_piece(tmp_path):
    name = "signatures_share_a_variable/float32"
    RECORDINGS[name].replay(delegated(name, {"serialize-to-dot": tmp_path / "graph.dot"}))
    drawings = "".join(file.read_text() for file in tmp_path.iterdir())
    assert "Add" in drawings and "Mul" in drawings


def test_arm_nn_s_keys_are_taken_and_another_is_reported():
    options = {
        "backends": "CpuAcc,GpuAcc,CpuRef",
        "gpu-tuning-level": 1,
        "number-of-threads": 2,
        "reduce-fp32-to-fp16": 0,
    }
    RECORDINGS["ADD/int8"].replay(delegated("ADD/int8", options))
    with pytest.raises(ValueError, match="threads.*no such option"):
        litert.load_delegate(LIBRARY, {"threads": 2})


def test_an_empty_result_can_be_read():
    interpreter = delegated("WHERE/float32", WHOLE)
    interpreter.allocate_tensors()
    for value, count in ((0, 0), (1, 6), (0, 0), (0, 0), (1, 6)):
        interpreter.set_tensor(0, np.full((2, 3), value, "f4"))
        interpreter.invoke()
        assert interpreter.get_tensor(1).shape == (count, 2)


def test_a_static_output_is_allocated_beside_one_that_depends_on_the_data():
    pytest.importorskip("ai_edge_litert")
    import interfaces

    interpreter = litert.Interpreter(
        model_content=interfaces.static_output_beside_where(),
        experimental_delegates=[litert.load_delegate(LIBRARY, WHOLE)],
        experimental_op_resolver_type=PLAIN,
    )
    for size in (3, 50, 2):
        interpreter.resize_tensor_input(0, [size])
        interpreter.allocate_tensors()
        assert interpreter.tensor(1)().shape == (size,)
        interpreter.set_tensor(0, np.ones(size, "f4"))
        interpreter.invoke()
        assert interpreter.get_tensor(1).tolist() == [-1] * size
        assert interpreter.get_tensor(2).shape == (size, 1)


def test_the_limits_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("ULNA_MAX_TENSOR_MIB", "1")
    interpreter = delegated("ABS/float32")
    interpreter.resize_tensor_input(0, [300_000])
    with pytest.raises(RuntimeError, match="the environment variable ULNA_MAX_TENSOR_MIB changes the limit"):
        interpreter.allocate_tensors()
