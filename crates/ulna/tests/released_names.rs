//! Every name that the first release's front door had. `cargo semver-checks` does not follow those from other crates.

#![allow(unused_imports, reason = "importing them is the test")]

#[cfg(feature = "wgpu")]
use ulna::gpu;
#[cfg(feature = "ndarray")]
use ulna::ndarray;
use ulna::{
    Backend, BackendError, BackendOptions, BackendRegistry, Binding, Bound, Budget, Buffer, Complex, CoreError, Cost,
    DataType, Difference, Divergence, Dot, Element, Encoding, Error, Executor, Explanation, Graph, Grid, InputInfo,
    Inputs, Interface, Key, Layer, LayerDifference, Limit, Limits, Loader, MAX_RANK, Model, Network, Node, NodeView,
    Partition, Placement, Port, Prediction, Program, Quantization, Rates, Refusal, RuntimeError, Session, Shape,
    Signature, SignatureInfo, State, Step, Storage, Tensor, TensorInfo, ThreadPool, Tolerance, ValueId,
    default_backends, f16, layers, load, optimize, read_file, registry, save, serializer, tflite,
};

#[test]
fn a_renamed_type_is_the_same_under_its_released_name() {
    let released = Grid { scale: 0.5, zero_point: 3 };
    assert_eq!(released, ulna::QuantParams { scale: 0.5, zero_point: 3 });
}
