"""Strings, sequences, optionals and maps at a model's edges. The expected values are ONNX Runtime's."""

import numpy as np
import pytest
from ulna import onnxruntime

onnx = pytest.importorskip("onnx")


def session(graph):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> graph {graph}')
    return onnxruntime.InferenceSession(model.SerializeToString())


def run(graph, **feed):
    return session(graph).run(None, feed)


def lists(arrays):
    return [(array.dtype.name, array.tolist()) for array in arrays]


@pytest.mark.parametrize("kind", [str, object, list])
def test_strings_are_arrays_of_objects(kind):
    words = [["a", ""], ["ü", "a\tb"]]
    graph = "(string[n, 2] x) => (string[2, n] y) { t = Transpose(x)  y = StringConcat(t, t) }"
    (found,) = run(graph, x=words if kind is list else np.array(words, kind))
    assert (found.dtype, found.tolist()) == (object, [["aa", "üü"], ["", "a\tba\tb"]])


def test_numbers_are_no_strings():
    with pytest.raises(ValueError, match="x.*expected strings, found float64"):
        run("(string[n] x) => (string[n] y) { y = Identity(x) }", x=np.zeros(2))


def test_a_sequence_is_a_list_of_any_length():
    graph = """(seq(int32[n]) s, int64 at) => (seq(int32[n]) rest, int32[m] joined, int32[k] one, int64 length) {
        rest = SequenceErase(s, at)
        joined = ConcatFromSequence<axis = 0>(s)
        one = SequenceAt(s, at)
        length = SequenceLength(s)
    }"""
    model = session(graph)
    assert [(port.type, port.shape) for port in model.get_inputs()] == [
        ("seq(tensor(int32))", []),
        ("tensor(int64)", []),
    ]
    for items, at in [([[1, 2], [], [3]], -3), ([[4]], 0), ([[5], [6, 7, 8], [9], [10]], 1)]:
        rest, joined, one, length = model.run(None, {"s": [np.int32(item) for item in items], "at": np.array(at)})
        assert (joined.tolist(), length) == ([number for item in items for number in item], len(items))
        assert one.tolist() == items.pop(at)
        assert lists(rest) == [("int32", item) for item in items]


@pytest.mark.parametrize(
    ("items", "at", "message"),
    [
        ([np.zeros(2, "i4")], 1, "index 1"),
        ([np.zeros(2, "f4")], 0, r"an item is float32\[2\]"),
        ([np.zeros((1, 2), "i4")], 0, "must have 1 dimensions"),
        (np.zeros((1, 2), "i4"), 0, "a sequence must be a list"),
    ],
)
def test_a_sequence_that_does_not_fit_is_refused(items, at, message):
    with pytest.raises(Exception, match=message):
        run("(seq(int32[n]) s, int64 at) => (int32[k] y) { y = SequenceAt(s, at) }", s=items, at=np.array(at))


def test_an_optional_may_be_none_or_left_out():
    graph = """(optional(float[2]) x) => (optional(float[2]) y) {
        has = OptionalHasElement(x)
        y = If(has) <
            then_branch = given() => (optional(float[2]) a) { v = OptionalGetElement(x)  w = Neg(v)  a = Optional(w) },
            else_branch = absent() => (optional(float[2]) b) { b = Identity(x) }
        >
    }"""
    assert lists(run(graph, x=np.float32([1, 2]))) == [("float32", [-1, -2])]
    assert run(graph, x=None) == run(graph) == [None]


def test_a_classifier_gives_dicts_in_the_order_of_their_keys():
    graph = """(float[n, 3] x) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "c", "a"]>(x)
    }"""
    model = session(graph)
    (found,) = model.run(None, {"x": np.float32([[1, 2, 3], [4, 5, 6.5]])})
    assert [list(row.items()) for row in found] == [[("a", 3), ("b", 1), ("c", 2)], [("a", 6.5), ("b", 4), ("c", 5)]]
    assert model.get_outputs()[0].type == "seq(map(string,tensor(float)))"


@pytest.mark.parametrize(
    ("given", "row"), [({"b": 2.5, "other": 1.0, "z": -1.0}, [-1, 0, 2.5]), ({"q": 1.0}, [0, 0, 0])]
)
def test_a_dict_becomes_a_row(given, row):
    graph = """(map(string, float) x) => (float[1, 3] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["z", "a", "b"]>(x)
    }"""
    assert lists(run(graph, x=given)) == [("float32", [row])]


@pytest.mark.parametrize(("form", "row"), [("DENSE", [7, 1]), ("SPARSE", [0, 7, 0, 1, 0])])
def test_a_dict_is_cast_in_the_order_of_its_keys(form, row):
    graph = f"""(map(int64, float) x) => (int64[1, n] y) {{
        y = ai.onnx.ml.CastMap<cast_to = "TO_INT64", map_form = "{form}", max_map = 5>(x)
    }}"""
    assert lists(run(graph, x={3: 1.5, 1: 7.0})) == [("int64", [row])]
