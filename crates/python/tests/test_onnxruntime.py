"""`ulna.onnxruntime`."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import archive
import numpy as np
import pytest
from ulna import onnxruntime

RECORDINGS = archive.read(archive.ONNX_PATH)
ENCODER = RECORDINGS["encoder/float32"]


def feed(session, run):
    return {argument.name: values for argument, values in zip(session.get_inputs(), run.inputs)}


def replay(recording, session):
    for run in recording.runs:
        found = session.run(None, feed(session, run))
        assert len(found) == len(run.outputs)
        for each, expected in zip(found, run.outputs):
            recording.check(each, expected)


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_recorded_answers_hold(name):
    replay(RECORDINGS[name], onnxruntime.InferenceSession(RECORDINGS[name].model))


def test_a_file_is_described_as_it_declares_itself(tmp_path):
    (tmp_path / "model.onnx").write_bytes(ENCODER.model)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    described = [(argument.type, argument.shape) for argument in session.get_inputs()]
    assert described == [("tensor(float)", ["batch", "length", 32]), ("tensor(int64)", ["batch", "length"])]
    assert session.get_modelmeta().graph_name == "graph"


def test_outputs_come_in_the_order_asked_for_and_stay_as_they_were():
    recording = RECORDINGS["Split/float32"]
    session, run = onnxruntime.InferenceSession(recording.model), recording.runs[0]
    names = [argument.name for argument in session.get_outputs()]
    last, first = session.run([names[2], names[0]], feed(session, run))
    session.run(None, {name: (values + 1).tolist() for name, values in feed(session, run).items()})
    np.testing.assert_array_equal(last, run.outputs[2])
    np.testing.assert_array_equal(first, run.outputs[0])


def test_threads_share_a_session():
    session = onnxruntime.InferenceSession(ENCODER.model)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: replay(ENCODER, session), range(16)))


class Rendezvous:
    """An input that holds each thread within `run` until all are there."""

    def __init__(self, threads):
        self.barrier = threading.Barrier(threads)

    def __array__(self, dtype=None, copy=None):
        self.barrier.wait(60)
        return np.zeros(8, "f4")


@pytest.mark.parametrize("attributes", [{}, {"seed": 3.0}])
def test_threads_that_share_a_session_draw_different_numbers(attributes):
    pytest.importorskip("onnx")
    from onnx_writer import Writer, op, x

    model = Writer(np.random.default_rng(0)).model([op.RandomUniformLike(x(8), **attributes)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    given = {session.get_inputs()[0].name: Rendezvous(4)}
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: session.run(None, given)[0], range(12)))
    assert len({draw.tobytes() for draw in draws}) == 12


def test_the_limits_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("ULNA_MAX_TENSOR_MIB", "1")
    session = onnxruntime.InferenceSession(ENCODER.model)
    tokens, mask = (argument.name for argument in session.get_inputs())
    with pytest.raises(ValueError, match="the environment variable ULNA_MAX_TENSOR_MIB changes the limit"):
        session.run(None, {tokens: np.zeros((9000, 1, 32), "f4"), mask: np.ones((9000, 1), "i8")})
    monkeypatch.setenv("ULNA_MAX_LAYERS", "2")
    with pytest.raises(ValueError, match="the environment variable ULNA_MAX_LAYERS changes the limit"):
        onnxruntime.InferenceSession(ENCODER.model)


def test_misuse_is_refused_and_leaves_the_session_whole():
    session = onnxruntime.InferenceSession(ENCODER.model)
    good = feed(session, ENCODER.runs[0])
    tokens, mask = good
    for names, given, cause in [
        (None, {tokens: good[tokens]}, mask),
        (None, {**good, "other": 1}, "other"),
        (None, {**good, tokens: good[tokens].astype(np.float64)}, "float64"),
        (None, {**good, tokens: good[tokens][..., :5]}, "32"),
        (["nothing"], good, "nothing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            session.run(names, given)
    replay(ENCODER, session)


def test_a_provider_that_is_not_there_gets_a_warning():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = onnxruntime.InferenceSession(ENCODER.model, providers=[("CUDAExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_install_stands_in_for_the_package_and_its_submodules():
    program = """
import ulna.onnxruntime
ulna.onnxruntime.install()
import onnxruntime
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert onnxruntime.InferenceSession is ulna.onnxruntime.InferenceSession
print(TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "float32\n"


def test_a_binding_runs_on_addresses_and_refuses_an_output_of_another_shape():
    session, run = onnxruntime.InferenceSession(ENCODER.model), ENCODER.runs[0]
    binding, name = session.io_binding(), session.get_outputs()[0].name
    inputs = {key: np.ascontiguousarray(values) for key, values in feed(session, run).items()}
    for key, values in inputs.items():
        binding.bind_input(key, "cpu", 0, values.dtype, values.shape, values.ctypes.data)
    output = np.zeros_like(run.outputs[0])
    binding.bind_output(name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    session.run_with_iobinding(binding)
    ENCODER.check(output, run.outputs[0])
    assert binding.get_outputs()[0].data_ptr() == output.ctypes.data

    binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_shape_and_type([3], np.float32))
    with pytest.raises(ValueError, match="cannot hold"):
        session.run_with_iobinding(binding)


def parsed(graph, ir_version=8):
    onnx = pytest.importorskip("onnx")
    text = f'<ir_version: {ir_version}, opset_import: ["" : 13]> graph {graph}'
    return onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())


def test_a_scalar_input_takes_other_shapes_and_other_inputs_do_not():
    session = parsed("(float[n, 2] x, int64 rate) => (float[n, 2] y, int64 z) { y = Neg(x) z = Neg(rate) }")
    for rows, shape in enumerate([(), (1,), (1,), (), (1, 1), (3,)], 1):
        y, z = session.run(None, {"x": np.ones((rows, 2), "f4"), "rate": np.full(shape, 8000)})
        assert (y.shape, z.shape) == ((rows, 2), shape)
        np.testing.assert_array_equal(z, -8000)
    with pytest.raises(ValueError, match='"x"'):
        session.run(None, {"x": np.ones(2, "f4"), "rate": np.full(1, 8000)})


WITH_DEFAULTS = """(float[m] scale, float[n] x, float[1] shift) => (float[] y)
    <float[1] scale = {2}, float[1] shift = {10}, float[1] hidden = {100}>
    { scaled = Mul(x, scale) shifted = Add(scaled, shift) sum = Add(shifted, hidden) y = Squeeze(sum) }"""


def test_a_fed_initializer_holds_for_that_run_alone():
    session = parsed(WITH_DEFAULTS)
    listed = [(argument.name, argument.shape) for argument in session.get_overridable_initializers()]
    assert listed == [("scale", ["m"]), ("shift", [1])]
    assert [argument.name for argument in session.get_inputs()] == ["x"]
    for given, expected in [
        ({"scale": [3, 4]}, [113, 118]),
        ({}, [112, 114]),
        ({"shift": [0], "scale": [5]}, [105, 110]),
        ({"shift": [1]}, [103, 105]),
        ({"scale": [1]}, [111, 112]),
    ]:
        np.testing.assert_array_equal(session.run(None, {"x": [1, 2], **given})[0], expected)
    for name in ["hidden", "shift"]:
        with pytest.raises(ValueError, match=name):
            session.run(None, {"x": [1, 2], name: [1, 1]})


def test_an_old_file_has_no_overridable_initializers():
    assert parsed(WITH_DEFAULTS, ir_version=3).get_overridable_initializers() == []
