"""The package's own API."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ulna

DIGITS = Path(__file__).parents[2] / "cli/sample/digits.tflite"


def stroke():
    image = np.full((1, 28, 28, 1), -128, np.int8)
    image[0, 4:24, 13:16] = 127
    return image


@pytest.mark.parametrize("source", [DIGITS, str(DIGITS), DIGITS.read_bytes()], ids=["path", "str", "bytes"])
def test_arrays_go_in_and_out_by_position_or_name(source):
    model = ulna.load(source)
    (port,) = model.inputs
    assert (port.name, port.shape, port.dtype, port.quantization[1]) == ("picture", (1, 28, 28, 1), np.int8, -128)
    session = model.session()
    (scores,) = session.run(stroke())
    assert scores.argmax() == 1
    outputs = session.run(picture=np.zeros_like(stroke()))
    assert outputs["output_0"] is outputs[0] is outputs[-1] is dict(outputs)["output_0"]
    assert scores.argmax() == 1 and not np.array_equal(outputs[0], scores)


def test_any_layout_gives_the_same_answer(recordings):
    recording = recordings["ABS/float32"]
    session, values = ulna.load(recording.model).session(), recording.runs[0].inputs[0]
    unaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(values.shape)
    strided = np.repeat(values, 2, -1)[..., ::2]
    for layout in (np.asfortranarray(values), values.astype(">f4"), unaligned, strided, values.tolist()):
        np.testing.assert_array_equal(session.run(layout)[0], np.abs(values))


def test_shapes_change_where_they_are_dynamic_or_when_asked(recordings):
    model = ulna.load(recordings["open_batch/float32"].model)
    assert model.inputs[0].dimensions == ("d0", None, None)
    session = model.session()
    assert [session.run(np.ones((rows, 2, 4), "f4"))[0].shape for rows in (5, 1)] == [(5, 8), (1, 8)]
    with pytest.raises(ValueError, match="must be float32"):
        session.run(np.ones((1, 3, 4), "f4"))
    session.resize_input(0, (1, 3, 4))
    assert session.run(np.ones((1, 3, 4), "f4"))[0].shape == (1, 12)


def test_large_outputs_are_not_copied_and_outlive_later_runs_and_the_session(recordings):
    session = ulna.load(recordings["NEG/float32"].model).session()
    rank, outputs = len(session.signature.inputs[0].shape), []
    inputs = [np.full((1,) * (rank - 1) + (size,), at, "f4") for at, size in enumerate([90_000, 90_000, 3, 70_000])]
    for values in inputs:
        session.resize_input(0, values.shape)
        outputs += session.run(values)
    assert session.profile(inputs[-1] + 1)
    del session
    assert [output.flags.owndata for output in outputs] == [False, False, True, False]
    for output, values in zip(outputs, inputs):
        np.testing.assert_array_equal(output, -values)
        output += 100


def test_an_output_does_not_keep_the_memory_of_a_larger_one(recordings):
    session = ulna.load(recordings["NEG/float32"].model).session()
    # The first is too large to be handed over, so the session keeps its memory.
    for size in (8_200_000, 70_000):
        session.resize_input(0, [size])
        (output,) = session.run(np.ones(size, "f4"))
        assert output.flags.owndata and (output == -1).all()


def test_the_memory_of_an_output_is_used_again_only_once_it_is_freed(recordings):
    session = ulna.load(recordings["NEG/float32"].model).session()

    def negated(value, size):
        session.resize_input(0, [size])
        return session.run(np.full(size, value, "f4"))[0]

    first, second = negated(1, 70_000), negated(2, 70_000)
    part, address = first[5:], second.ctypes.data
    del first, second
    third = negated(3, 70_000)
    assert third.ctypes.data == address
    longer = negated(4, 90_000)
    del third
    assert np.array_equal(negated(5, 90_000), np.full(90_000, -5))
    assert (part == -1).all() and (longer == -4).all()


def test_state_can_be_saved_restored_and_reset(recordings):
    recording = recordings["UNIDIRECTIONAL_SEQUENCE_LSTM/float32"]
    session, inputs = ulna.load(recording.model).session(), recording.runs[0].inputs
    first, saved, second = session.run(*inputs)[0], session.states(), session.run(*inputs)[0]
    assert not np.array_equal(first, second)
    session.reset()
    np.testing.assert_array_equal(session.run(*inputs)[0], first)
    session.run(*inputs)
    for name, value in saved.items():
        session.set_state(name, value)
    np.testing.assert_array_equal(session.run(*inputs)[0], second)


def test_handles_share_the_state(recordings):
    recording = recordings["signatures_share_a_variable/float32"]
    add = ulna.load(recording.model).session("add")
    sessions = {"add": add, "scale": add.handle("scale")}
    for run in recording.runs:
        recording.check(sessions[run.signature].run(x=run.inputs[0])["y"], run.outputs[0])


def test_a_bound_output_is_the_next_input(recordings):
    file = recordings["NEG/float32"].model
    model = ulna.load(file)
    (source,), (result,) = model.inputs, model.outputs
    session = ulna.load(file, bind={result.name: source.name}).session()
    assert list(session.run(np.ones(source.shape, "f4"))) == [None]
    assert (session.input(0) == -1).all()
    session.run()
    assert (session.input(0) == 1).all()


def test_a_decoder_can_keep_its_cache_in_f16_and_give_its_last_row_only():
    onnx = pytest.importorskip("onnx")
    file = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        decoder (float[1, 1, N, 2] keys, float[1, 1, P, 2] past) => (float[1, 1, N, 2] logits, float[1, 1, T, 2] present) {
            present = Concat<axis = 2>(past, keys)
            turned = Transpose<perm = [0, 1, 3, 2]>(present)
            scores = MatMul(keys, turned)
            weights = Softmax(scores)
            logits = MatMul(weights, present)
        }""").SerializeToString()
    keys = np.linspace(0.1, 0.9, 6, dtype="f4").reshape(1, 1, 3, 2)
    logits, _ = ulna.load(file).session().run(keys, keys[:, :, :0])
    session = ulna.load(file, bind={"present": "past"}, f16_cache=True, last_row=["logits"]).session()
    np.testing.assert_allclose(session.run(keys, keys[:, :, :0])["logits"], logits[:, :, -1:], atol=1e-3)
    np.testing.assert_array_equal(session.input("past"), keys.astype("f2"))


def test_a_model_can_be_looked_into():
    model = ulna.load(DIGITS, backends=["cpu-ref"])
    assert {layer.backend for layer in model.explain()} == {"cpu-ref"}
    assert model.dot().startswith("digraph")
    steps = model.session().profile(stroke())
    assert sum(step.multiply_adds for step in steps) == sum(layer.multiply_adds for layer in model.explain()) > 0


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda _: ulna.load("absent.tflite"), FileNotFoundError, "absent.tflite"),
        (lambda _: ulna.load(DIGITS.read_bytes()[:999]), ValueError, "cut off"),
        (lambda _: ulna.load(DIGITS, backends=["npu"]), KeyError, "no backend"),
        (lambda _: ulna.load(DIGITS, threads=0), ValueError, "at least 1"),
        (lambda _: ulna.load(DIGITS, limits={"layers": 2}), ValueError, r'2 layers; `ulna.load\(..., limits={"layers"'),
        (lambda _: ulna.load(DIGITS, limits={"time": 2}), ValueError, "no limit"),
        (lambda session: session.run(), TypeError, "is missing"),
        (lambda session: session.run(stroke(), stroke()), TypeError, "no input 1"),
        (lambda session: session.run(stroke(), picture=stroke()), TypeError, "twice"),
        (lambda session: session.run(stroke().astype("f4")), TypeError, "must be int8, but is float32"),
        (lambda session: session.run((stroke() / 2).tolist()), TypeError, "must be int8, but is float64"),
        (lambda session: session.run([stroke()[0].astype("i8") + 300]), ValueError, "does not fit int8"),
        (lambda session: session.run(stroke()[0]), ValueError, "must be int8.1,28,28,1"),
        (lambda session: session.run(stroke())["scores"], KeyError, "no output"),
        (lambda session: session.set_state("memory", [0]), KeyError, "no state"),
    ],
)
def test_each_mistake_raises_what_fits_it(action, kind, message):
    session = ulna.load(DIGITS).session()
    with pytest.raises(kind, match=message):
        action(session)
    assert session.run(stroke())[0].argmax() == 1


@pytest.fixture
def convolution(recordings):
    """A model on two threads, an image that is large enough for both, and the answer of one thread."""
    file = recordings["CONV_2D/float32"].model
    (port,) = ulna.load(file).inputs
    image = np.random.default_rng(0).random((1, 96, 96, port.shape[3]), np.float32)
    alone, model = (ulna.load(file, threads=threads, input_shapes={port.name: image.shape}) for threads in (1, 2))
    return model, image, alone.session().run(image)[0]


def test_threads_share_a_model(convolution):
    model, image, expected = convolution
    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda _: model.session().run(image)[0], range(8)):
            np.testing.assert_array_equal(answer, expected)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads as Linux lists them")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_on_threads_of_its_own(convolution):
    model, image, expected = convolution
    if {layer.backend for layer in model.explain()} == {"cpu-ref"}:
        pytest.skip("there is no fast backend for this processor")
    session = model.session()

    def work():
        np.testing.assert_array_equal(session.run(image)[0], expected)
        assert len(os.listdir("/proc/self/task")) > 1

    for _ in range(10):
        work()
        child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0


@pytest.mark.parametrize("options", [{}, {"mmap": False}])
def test_a_file_that_is_not_mapped_may_be_overwritten(tmp_path: Path, options: dict[str, bool]) -> None:
    path = tmp_path / "model.tflite"
    path.write_bytes(DIGITS.read_bytes())
    model = ulna.load(path, backends=["cpu-ref"], **options)
    path.write_bytes(b"")
    assert model.session().run(stroke())[0].argmax() == 1


def test_loading_warns_of_a_slow_layer_on_the_reference_backend(recordings):
    # The fast backends have no kernel for powers of integers.
    small = ulna.load(recordings["POW/int32"].model)
    assert small.warnings == []
    shapes = {port.name: (512, 512) for port in small.inputs}
    with pytest.warns(RuntimeWarning, match="ElementwiseBinary runs on cpu-ref") as caught:
        large = ulna.load(recordings["POW/int32"].model, input_shapes=shapes)
    assert large.warnings == [str(warning.message) for warning in caught]
