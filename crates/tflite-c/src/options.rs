//! `TfLiteInterpreterOptions`.

use std::ffi::c_void;

use ulna_litert::abi::{self, Status};

use crate::reporter::{Callback, Reporter};
use crate::xnnpack;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub threads: i32,
    /// Those of XNNPACK's delegate, which would run the model.
    pub delegate_threads: Option<i32>,
    pub reporter: Reporter,
    pub can_cancel: bool,
    /// Why no interpreter can be made of these. The setters have no way to say so.
    pub refusal: Option<&'static str>,
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsCreate() -> Box<Options> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsCopy(options: Option<&Options>) -> Option<Box<Options>> {
    options.copied().map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsDelete(_: Option<Box<Options>>) {}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetNumThreads(options: Option<&mut Options>, threads: i32) {
    let Some(options) = options else { return };
    options.threads = threads;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterOptionsAddDelegate(options: Option<&mut Options>, delegate: *const c_void) {
    let Some(options) = options else { return };
    // SAFETY: it is null or a delegate.
    match unsafe { xnnpack::threads_of(delegate) } {
        Some(threads) => options.delegate_threads = Some(threads),
        None if delegate.is_null() => options.refusal = Some("a delegate is null"),
        None => options.refusal = Some("Ulna runs the whole model itself, and takes no delegate but XNNPACK's"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetErrorReporter(
    options: Option<&mut Options>,
    callback: Option<Callback>,
    user_data: *mut c_void,
) {
    let Some(options) = options else { return };
    options.reporter = Reporter { callback, user_data };
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddOperator(options: Option<&mut Options>, _: *const c_void) {
    let Some(options) = options else { return };
    options.refusal = Some("Ulna cannot call a program's own operators; use its delegate in LiteRT for such a model");
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsEnableCancellation(options: Option<&mut Options>, enable: bool) -> Status {
    let Some(options) = options else { return abi::ERROR };
    options.can_cancel = enable;
    abi::OK
}
