//! Classical machine learning: the operators of `ai.onnx.ml` that compute with numbers.

const ML: &str = "ai.onnx.ml";

operators! { |op|
    ML {
        Binarizer => op.input(0)?.greater(op.float("threshold", 0.0)?)?.cast(op.input(0)?.data_type()),
    }
}
