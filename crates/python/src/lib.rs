//! `ulna._native`. The package's Python files and stubs are in `python/ulna`.

mod arrays;
mod errors;
mod litert;
mod model;
mod objects;
mod onnx;
mod session;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::litert::{DelegateOptions, Interpreter};
    #[pymodule_export]
    use crate::model::{Model, Placement, Port, Signature, load};
    #[pymodule_export]
    use crate::onnx::{describe_onnx, feed_initializers, load_onnx};
    #[pymodule_export]
    use crate::session::{Outputs, Session, Step};

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
