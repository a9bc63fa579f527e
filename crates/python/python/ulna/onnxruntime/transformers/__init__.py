"""The helpers of `onnxruntime.transformers` that programs use to run a model."""
