//! A delegate for LiteRT (TFLite), which takes each node that Ulna can run.
//!
//! LiteRT shows a delegate its graph as C structs. `subgraph` reads those, and `writer` turns some of the nodes into a
//! `.tflite` file again, whose weights stay in LiteRT's memory. From there on all is as for any file, so operators have
//! one translation. `selection` decides which nodes those are, and each piece that LiteRT makes of them is a `kernel`.

#![allow(unsafe_code)]

mod abi;
mod kernel;
mod options;
mod selection;
mod subgraph;
mod writer;

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ulna_litert::abi::{Status, c_text};
use ulna_litert::{Error, Options, guarded};

use crate::abi::{Context, Host, Node, Params, Registration};
use crate::kernel::Kernel;
use crate::selection::Selection;
use crate::subgraph::Subgraph;

/// A `TfLiteDelegate`, followed by what is Ulna's. LiteRT may apply it to several interpreters at once.
#[repr(C)]
struct Delegate {
    public: abi::Delegate,
    options: Options,
    /// How many kernels it has made.
    kernels: AtomicUsize,
}

/// Makes a delegate, or reports why not and gives null.
///
/// # Safety
/// `keys` and `values` each point to `count` strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn tflite_plugin_create_delegate(
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    report: Option<extern "C" fn(*const c_char)>,
) -> Option<Box<Delegate>> {
    // Python passes the count as an `int`, and so says nothing of the upper half.
    let count = count as u32 as usize;
    // SAFETY: the caller's promise.
    match guarded(|| unsafe { read_options(keys, values, count) }) {
        Ok(options) => Some(Box::new(Delegate { public: abi::Delegate::new(apply), options, kernels: 0.into() })),
        Err(error) => {
            if let Some(report) = report {
                report(c_text(&error.to_string()).as_ptr());
            }
            None
        }
    }
}

/// # Safety
/// `keys` and `values` are null, or each point to `count` pointers that are null or point to strings.
unsafe fn read_options(
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
) -> Result<Options, Error> {
    let mut pairs = Vec::new();
    for position in 0..count {
        // SAFETY: the caller's promise.
        match unsafe { (listed_text(keys, position), listed_text(values, position)) } {
            (Some(key), Some(value)) => pairs.push((key, value)),
            _ => return Err(Error::value(format!("option {position} is null"))),
        }
    }
    Options::parse(pairs)
}

/// # Safety
/// `list` is null, or has an entry at `position` that is null or points to a string.
unsafe fn listed_text(list: *const *const c_char, position: usize) -> Option<String> {
    // SAFETY: the caller's promise.
    unsafe {
        if list.is_null() || (*list.add(position)).is_null() {
            return None;
        }
        Some(CStr::from_ptr(*list.add(position)).to_string_lossy().into_owned())
    }
}

/// Deletes a delegate.
#[unsafe(no_mangle)]
extern "C" fn tflite_plugin_destroy_delegate(_: Option<Box<Delegate>>) {}

thread_local! {
    /// What [`apply`] has for the calls of [`init`] that it causes. LiteRT no longer shows the whole graph by then.
    static APPLYING: RefCell<Option<(Subgraph, Selection)>> = const { RefCell::new(None) };
}

/// LiteRT calls this for each subgraph.
unsafe extern "C" fn apply(context: *mut Context, delegate: *mut abi::Delegate) -> Status {
    // SAFETY: LiteRT passes its context, and the delegate that holds this function.
    let (host, options) = unsafe { (Host::new(context), &(*delegate.cast::<Delegate>()).options) };
    host.status(|| {
        let subgraph = Subgraph::read(host)?;
        let selection = Selection::new(&subgraph, options)?;
        let taken = selection.taken(&subgraph);
        APPLYING.set(Some((subgraph, selection)));
        let outcome = host.replace(KERNEL, &taken, delegate);
        APPLYING.take();
        outcome
    })
}

const KERNEL: Registration = Registration {
    init: Some(init),
    free: Some(free),
    prepare: Some(prepare),
    invoke: Some(invoke),
    profiling_string: null(),
    builtin_code: ulna::tflite::internal::schema::Builtin::DELEGATE.0 as c_int,
    custom_name: c"UlnaDelegate".as_ptr(),
    version: 1,
    registration_external: null(),
    async_kernel: null(),
    inplace_operator: 0,
};

unsafe extern "C" fn init(context: *mut Context, params: *const Params, _: usize) -> *mut c_void {
    // SAFETY: LiteRT passes its context, and a piece's parameters with our delegate in them.
    let (host, params, delegate) = unsafe { (Host::new(context), &*params, &*(*params).delegate.cast::<Delegate>()) };
    let kernel = host.attempt(|| {
        APPLYING.with_borrow(|applying| {
            let (subgraph, selection) = applying.as_ref().expect("LiteRT makes kernels only when it is asked to");
            // SAFETY: they are arrays.
            let [nodes, inputs, outputs] =
                [params.nodes, params.inputs, params.outputs].map(|list| unsafe { abi::elements(list) });
            let piece = selection.piece(subgraph, nodes, inputs, outputs);
            let mut options = delegate.options.clone();
            options.threads = options.threads.or(host.threads());
            Kernel::new(subgraph, piece, options, delegate.kernels.fetch_add(1, Relaxed))
        })
    });
    kernel.map_or(null_mut(), |kernel| Box::into_raw(Box::new(kernel)).cast())
}

unsafe extern "C" fn free(_: *mut Context, kernel: *mut c_void) {
    if !kernel.is_null() {
        // SAFETY: it is what `init` gave.
        drop(unsafe { Box::from_raw(kernel.cast::<Kernel>()) });
    }
}

unsafe extern "C" fn prepare(context: *mut Context, node: *mut Node) -> Status {
    // SAFETY: passed on.
    unsafe { with_kernel(context, node, Kernel::prepare) }
}

unsafe extern "C" fn invoke(context: *mut Context, node: *mut Node) -> Status {
    // SAFETY: passed on.
    unsafe { with_kernel(context, node, Kernel::invoke) }
}

/// # Safety
/// These are LiteRT's context, and a node whose data `init` gave.
unsafe fn with_kernel(
    context: *mut Context,
    node: *mut Node,
    step: fn(&mut Kernel, Host) -> Result<(), Error>,
) -> Status {
    // SAFETY: the caller's promise.
    let (host, kernel) = unsafe { (Host::new(context), (*node).user_data.cast::<Kernel>().as_mut()) };
    host.status(|| {
        step(
            kernel.ok_or_else(|| Error::runtime(ulna::ErrorKind::Backend, "this piece could not be made".into()))?,
            host,
        )
    })
}
