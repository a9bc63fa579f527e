"""`ulna.litert`, beside LiteRT itself."""

import gc
import importlib

import archive
import numpy as np
import pytest
from ulna import litert

RECORDINGS = archive.read()


@pytest.fixture
def peer():
    return pytest.importorskip("ai_edge_litert.interpreter")


@pytest.fixture
def models(peer):
    """They are written with LiteRT's schema."""
    return importlib.import_module("interfaces")


def ready(name, module=litert):
    interpreter = module.Interpreter(model_content=RECORDINGS[name].model)
    interpreter.allocate_tensors()
    return interpreter, interpreter.get_input_details()[0], interpreter.get_output_details()[0]


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_recorded_answers_hold(name):
    RECORDINGS[name].replay(litert.Interpreter(model_content=RECORDINGS[name].model))


def test_the_details_are_litert_s(peer):
    for name, recording in RECORDINGS.items():
        if "not_utf8" in name:
            continue
        ours, theirs = (module.Interpreter(model_content=recording.model) for module in (litert, peer))
        for question in ("get_input_details", "get_output_details", "get_signature_list", "num_subgraphs"):
            np.testing.assert_equal(getattr(ours, question)(), getattr(theirs, question)(), f"{name}: {question}")


MISTAKES = {
    "no model": lambda module, *_: module.Interpreter(),
    "no file": lambda module, *_: module.Interpreter("absent.tflite"),
    "another format": lambda module, *_: module.Interpreter(model_content=b"GIF89a" * 9),
    "no threads": lambda module, *_: module.Interpreter(model_content=RECORDINGS["ABS/float32"].model, num_threads=0),
    "type": lambda _, net, slot: net.set_tensor(slot["index"], np.zeros(slot["shape"])),
    "shape": lambda _, net, slot: net.set_tensor(slot["index"], np.zeros(slot["shape"] + 1, "f4")),
    "index": lambda _, net, slot: net.get_tensor(99),
    "negative index": lambda _, net, slot: net.set_tensor(-1, np.zeros(slot["shape"], "f4")),
    "strict": lambda _, net, slot: net.resize_tensor_input(slot["index"], [9, 9, 9], strict=True),
    "strict output": lambda _, net, slot: net.resize_tensor_input(1, [9, 9, 9], strict=True),
    "output not allocated": lambda _, net, slot: (net.resize_tensor_input(1, [9]), net.invoke()),
    "no shape": lambda _, net, slot: net.resize_tensor_input(slot["index"], [[1]]),
    "not allocated": lambda _, net, slot: (net.resize_tensor_input(slot["index"], [9]), net.invoke()),
    "a view is held": lambda _, net, slot: (net.tensor(slot["index"])(), net.invoke()),
    "no signature": lambda _, net, slot: net.get_signature_runner("absent"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_what_litert_raises(peer, mistake):
    kinds = []
    for module in (litert, peer):
        with pytest.raises((ValueError, RuntimeError)) as raised:
            MISTAKES[mistake](module, *ready("ABS/float32", module)[:2])
        kinds.append(raised.type)
    assert kinds[0] is kinds[1]


def test_a_view_is_live_and_outlasts_its_interpreter():
    interpreter, source, result = ready("ABS/float32")
    interpreter.tensor(source["index"])()[...] = -3
    interpreter.invoke()
    part = interpreter.tensor(result["index"])()[1:]
    for move in (interpreter.allocate_tensors, lambda: interpreter.resize_tensor_input(source["index"], [99])):
        with pytest.raises(RuntimeError, match="reference to internal data"):
            move()
    del move
    interpreter = None
    gc.collect()
    litter = [ready("ABS/float32") for _ in range(9)]
    assert litter and (part == 3).all()


def test_a_shape_that_cannot_run_fails_the_allocation_and_another_mends_it():
    interpreter, source, _ = ready("CONV_2D/float32")
    interpreter.resize_tensor_input(source["index"], [2])
    with pytest.raises(RuntimeError, match="CONV_2D"):
        interpreter.allocate_tensors()
    RECORDINGS["CONV_2D/float32"].replay(interpreter)


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_LSTM/float32", "ASSIGN_VARIABLE/float32"])
def test_a_reset_does_what_litert_s_does(peer, name):
    recording, answers = RECORDINGS[name], []
    for module in (litert, peer):
        interpreter = ready(name, module)[0]
        recording.replay(interpreter)
        interpreter.reset_all_variables()
        answers.append(archive.answer(interpreter, recording.runs[0])[0])
    recording.check(*answers)


def test_constants_can_be_read_but_not_what_lies_between_operators(peer):
    ours, theirs = (ready("CONV_2D/int8", module)[0] for module in (litert, peer))
    for tensor in ours.get_tensor_details()[1:3]:
        np.testing.assert_equal(tensor, theirs.get_tensor_details()[tensor["index"]])
        np.testing.assert_array_equal(ours.get_tensor(tensor["index"]), theirs.get_tensor(tensor["index"]))
    with pytest.raises(ValueError, match="does not keep it"):
        ready("open_batch/float32")[0].get_tensor(1)


def test_a_static_output_is_allocated_beside_one_that_depends_on_the_data(peer, models):
    for module in (peer, litert):
        interpreter = module.Interpreter(model_content=models.static_output_beside_where())
        for size in (3, 50, 2):
            interpreter.resize_tensor_input(0, [size])
            interpreter.allocate_tensors()
            assert interpreter.get_output_details()[0]["shape"].tolist() == [size]
            address = interpreter.tensor(1)().ctypes.data
            interpreter.set_tensor(0, np.ones(size, "f4"))
            interpreter.invoke()
            assert interpreter.get_tensor(1).tolist() == [-1] * size
            assert interpreter.tensor(1)().ctypes.data == address
            assert interpreter.get_tensor(2).shape == (size, 1)


def test_an_input_has_its_stored_data_until_it_is_set(peer, models):
    for module in (peer, litert):
        interpreter = module.Interpreter(model_content=models.input_with_stored_data())
        assert interpreter.get_tensor(1).tolist() == [1, 2]
        with pytest.raises(RuntimeError):
            interpreter.resize_tensor_input(1, [3])
        for rows in (1, 3):
            (found,) = archive.answer(interpreter, archive.Run("", [np.full((rows, 2), 10, "f4")], []))
            assert found.tolist() == [[9, 8]] * rows
    interpreter.set_tensor(1, np.array([5, 7], "f4"))
    interpreter.invoke()
    assert interpreter.get_tensor(1).tolist() == [5, 7] and interpreter.get_tensor(2)[0].tolist() == [5, 3]


@pytest.mark.parametrize("name", ["ABS/float32", "open_batch/float32", "UNIDIRECTIONAL_SEQUENCE_LSTM/float32"])
def test_any_tensor_but_a_constant_can_be_resized_with_the_input(peer, name):
    values, answers = np.concatenate([RECORDINGS[name].runs[0].inputs[0]] * 2), []
    for module in (litert, peer):
        interpreter, source, result = ready(name, module)
        interpreter.resize_tensor_input(source["index"], values.shape)
        if "LSTM" in name:
            for state in (13, 14):
                interpreter.resize_tensor_input(state, [len(values), 8])
        interpreter.resize_tensor_input(result["index"], [7, 7])
        assert interpreter.get_output_details()[0]["shape"].tolist() == [7, 7]
        answers += archive.answer(interpreter, archive.Run("", [values], []))
    RECORDINGS[name].check(*answers)
    with pytest.raises(RuntimeError, match="the file holds its data"):
        ready("CONV_2D/float32")[0].resize_tensor_input(1, [9])


def test_the_limits_come_from_the_environment(monkeypatch):
    interpreter = ready("ABS/float32")[0]
    monkeypatch.setenv("ULNA_MAX_TENSOR_MIB", "1")
    limited = ready("ABS/float32")[0]
    for each in (interpreter, limited):
        each.resize_tensor_input(0, [300_000])
    interpreter.allocate_tensors()
    with pytest.raises(
        RuntimeError, match="1048576 bytes for one tensor; the environment variable ULNA_MAX_TENSOR_MIB"
    ):
        limited.allocate_tensors()
    monkeypatch.setenv("ULNA_MAX_TENSOR_MIB", "1 GiB")
    with pytest.raises(ValueError, match="ULNA_MAX_TENSOR_MIB.*not a whole number"):
        ready("ABS/float32")


def test_arm_nn_s_delegate_carries_its_options(tmp_path, capfd):
    recording, drawing = RECORDINGS["CONV_2D/int8"], tmp_path / "graph.dot"
    options = {"backends": "CpuRef", "logging-severity": "info", "serialize-to-dot": drawing, "enable-fast-math": True}
    delegate = litert.load_delegate("/usr/lib/libarmnnDelegate.so.29", options)
    recording.replay(litert.Interpreter(model_content=recording.model, experimental_delegates=[delegate]))
    assert "run on cpu-ref" in capfd.readouterr().err
    assert "cpu-ref" in drawing.read_text()
    with pytest.raises(ValueError, match="no such option"):
        litert.load_delegate("libulna_delegate.so", {"threads": 2})
    with pytest.raises(ValueError, match="libedgetpu"):
        litert.load_delegate("libedgetpu.so.1")


def test_what_arm_nn_would_leave_to_litert_runs_unless_that_is_forbidden():
    recording = RECORDINGS["FAKE_QUANT/float32"]

    def interpreter(**options):
        delegate = litert.load_delegate("libarmnnDelegate.so", {"backends": "CpuAcc", **options})
        return litert.Interpreter(model_content=recording.model, experimental_delegates=[delegate])

    recording.replay(interpreter())
    with pytest.raises(RuntimeError, match="no kernel"):
        interpreter(**{"disable-tflite-runtime-fallback": True}).allocate_tensors()


@pytest.mark.parametrize("given", [np.array(["yes", "nö"]), np.array([b"yes", "nö".encode()])])
def test_strings_pass_as_in_litert(peer, models, given):
    answers = []
    for module in (litert, peer):
        interpreter = module.Interpreter(model_content=models.strings_at_the_edges())
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, given)
        interpreter.invoke()
        outputs = [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]
        answers.append([(output.dtype, output.tolist()) for output in outputs])
    assert answers[0] == answers[1] == [(object, ["nö".encode(), b"yes"]), (bool, [True, False])]
