//! LiteRT's structs for delegates, as far as 2.14 has them and Ulna reads them, and its functions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use ulna_litert::abi::{self, Array, Status, Tensor, c_text};
use ulna_litert::{Error, guarded};

type Numbers = *const Array<c_int>;

/// `TfLiteContext`, which goes on.
#[repr(C)]
pub struct Context {
    tensor_count: usize,
    execution_plan: unsafe extern "C" fn(*mut Context, *mut Numbers) -> Status,
    tensors: *mut Tensor,
    implementation: *mut c_void,
    resize_tensor: unsafe extern "C" fn(*mut Context, *mut Tensor, Numbers) -> Status,
    report_error: unsafe extern "C" fn(*mut Context, *const c_char, ...),
    add_tensors: *const c_void,
    node: unsafe extern "C" fn(*mut Context, c_int, *mut *const Node, *mut *const Registration) -> Status,
    replace_nodes: unsafe extern "C" fn(*mut Context, Registration, Numbers, *mut Delegate) -> Status,
    recommended_threads: c_int,
}

/// `TfLiteNode`, which goes on.
#[repr(C)]
pub struct Node {
    pub inputs: Numbers,
    pub outputs: Numbers,
    pub intermediates: Numbers,
    temporaries: Numbers,
    pub user_data: *mut c_void,
    pub builtin_data: *const c_void,
    pub custom_data: *const u8,
    pub custom_data_size: c_int,
}

/// `TfLiteRegistration`.
#[repr(C)]
pub struct Registration {
    pub init: Option<unsafe extern "C" fn(*mut Context, *const Params, usize) -> *mut c_void>,
    pub free: Option<unsafe extern "C" fn(*mut Context, *mut c_void)>,
    pub prepare: Option<unsafe extern "C" fn(*mut Context, *mut Node) -> Status>,
    pub invoke: Option<unsafe extern "C" fn(*mut Context, *mut Node) -> Status>,
    pub profiling_string: *const c_void,
    pub builtin_code: c_int,
    pub custom_name: *const c_char,
    pub version: c_int,
    pub registration_external: *const c_void,
    pub async_kernel: *const c_void,
    pub inplace_operator: u64,
}

/// `TfLiteDelegate`.
#[repr(C)]
pub struct Delegate {
    data: *mut c_void,
    prepare: unsafe extern "C" fn(*mut Context, *mut Delegate) -> Status,
    buffer_handle_functions: [*const c_void; 3],
    flags: i64,
    opaque_builder: *const c_void,
}

impl Delegate {
    pub fn new(prepare: unsafe extern "C" fn(*mut Context, *mut Delegate) -> Status) -> Self {
        // With this, LiteRT keeps the kernels when an input is resized, and only prepares them again.
        const ALLOWS_DYNAMIC_TENSORS: i64 = 1;
        let flags = ALLOWS_DYNAMIC_TENSORS;
        Self { data: null_mut(), prepare, buffer_handle_functions: [null(); 3], flags, opaque_builder: null() }
    }
}

/// `TfLiteDelegateParams`.
#[repr(C)]
pub struct Params {
    pub delegate: *mut Delegate,
    pub nodes: Numbers,
    pub inputs: Numbers,
    pub outputs: Numbers,
}

/// `TfLiteBlockwiseQuantization`, which goes on.
#[repr(C)]
pub struct BlockwiseQuantization {
    pub scales: i32,
    pub zero_points: i32,
    pub size: i32,
}

/// `TfLiteSparsity`.
#[repr(C)]
pub struct Sparsity {
    pub level_axes: Numbers,
    pub blocked_axes: Numbers,
    pub levels: *const Level,
    pub level_count: c_int,
}

/// `TfLiteDimensionMetadata`.
#[repr(C)]
pub struct Level {
    pub compressed: c_int,
    pub size: c_int,
    pub starts: Numbers,
    pub children: Numbers,
}

/// # Safety
/// It is null, or points to so many elements, which live for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: the caller's promise.
        Ok(count) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, count) },
        _ => &[],
    }
}

/// # Safety
/// It is null, or an array that lives for `'a`.
pub unsafe fn elements<'a, T>(array: *const Array<T>) -> &'a [T] {
    // SAFETY: the caller's promise.
    if array.is_null() { &[] } else { unsafe { slice((&raw const (*array).data).cast(), (*array).size) } }
}

/// LiteRT, for the length of one call from it.
#[derive(Clone, Copy)]
pub struct Host(*mut Context);

impl Host {
    /// # Safety
    /// LiteRT is calling with this context, and the result does not outlive that call.
    pub unsafe fn new(context: *mut Context) -> Self {
        Self(context)
    }

    fn context(&self) -> &Context {
        // SAFETY: the promise of `new`. No caller keeps this while LiteRT runs.
        unsafe { &*self.0 }
    }

    /// What a function gives; or `None` once its failure or its panic has been reported.
    pub fn attempt<T>(self, function: impl FnOnce() -> Result<T, Error>) -> Option<T> {
        match guarded(function) {
            Ok(result) => Some(result),
            Err(error) => {
                let message = c_text(&error.to_string());
                // SAFETY: the format takes one string.
                unsafe { (self.context().report_error)(self.0, c"ulna: %s".as_ptr(), message.as_ptr()) };
                None
            }
        }
    }

    pub fn status(self, function: impl FnOnce() -> Result<(), Error>) -> Status {
        self.attempt(function).map_or(abi::ERROR, |()| abi::OK)
    }

    /// The interpreter's threads, if it was given several. One is also what Python passes for none.
    pub fn threads(self) -> Option<usize> {
        usize::try_from(self.context().recommended_threads).ok().filter(|&threads| threads > 1)
    }

    /// All tensors. LiteRT may move them between two calls.
    pub fn tensors(&self) -> &[Tensor] {
        // SAFETY: the context has that many.
        unsafe { slice(self.context().tensors, self.context().tensor_count) }
    }

    /// The nodes in the order in which they run, each with its number.
    pub fn nodes(&self) -> Result<Vec<(c_int, &Node, &Registration)>, Error> {
        let mut plan = null();
        // SAFETY: LiteRT's functions fill in pointers to what lives until nodes are replaced.
        unsafe {
            check((self.context().execution_plan)(self.0, &mut plan), "list its nodes")?;
            let mut nodes = Vec::new();
            for &index in elements(plan) {
                let (mut node, mut registration) = (null(), null());
                check((self.context().node)(self.0, index, &mut node, &mut registration), "show a node")?;
                nodes.push((index, &*node, &*registration));
            }
            Ok(nodes)
        }
    }

    /// Has LiteRT group some nodes into pieces, and make a kernel of each.
    pub fn replace(self, kernel: Registration, nodes: &[c_int], delegate: *mut Delegate) -> Result<(), Error> {
        let array = [&[nodes.len() as c_int], nodes].concat();
        // SAFETY: an array is its size followed by its elements, and this one is only read.
        check(
            unsafe { (self.context().replace_nodes)(self.0, kernel, array.as_ptr().cast(), delegate) },
            "replace nodes",
        )
    }

    /// Gives an output of a kernel a shape. A dynamic one has its memory at once, and any other before the next run.
    pub fn resize(&mut self, tensor: usize, shape: &[usize]) -> Result<(), Error> {
        let tensor = self.tensor_mut(tensor);
        let numbers = std::iter::once(shape.len()).chain(shape.iter().copied());
        // SAFETY: the array has room for the numbers. LiteRT takes it over, and gives it to `free`.
        unsafe {
            let array = libc::calloc(shape.len() + 1, size_of::<c_int>()).cast::<c_int>();
            check(c_int::from(array.is_null()), "allocate a shape")?;
            numbers.enumerate().for_each(|(position, number)| array.add(position).write(number as c_int));
            check((self.context().resize_tensor)(self.0, tensor, array.cast()), "resize an output")?;
        }
        // SAFETY: `self` is borrowed mutably, so no tensor is.
        let tensor = unsafe { &mut *tensor };
        // LiteRT allocates even for an empty tensor, but its Python interface reads one only if that has no memory.
        if tensor.allocation_type == abi::DYNAMIC && tensor.bytes == 0 {
            // SAFETY: a dynamic tensor owns its data, which is null or from `malloc`.
            unsafe { libc::free(tensor.data) };
            tensor.data = null_mut();
        }
        Ok(())
    }

    /// Tells LiteRT that an output gets its shape only in a run.
    pub fn make_dynamic(&mut self, tensor: usize) {
        // SAFETY: `self` is borrowed mutably, so no tensor is.
        let tensor = unsafe { &mut *self.tensor_mut(tensor) };
        if tensor.allocation_type != abi::DYNAMIC {
            // The memory that it had is the arena's.
            (tensor.allocation_type, tensor.data) = (abi::DYNAMIC, null_mut());
        }
    }

    fn tensor_mut(&mut self, tensor: usize) -> *mut Tensor {
        assert!(tensor < self.context().tensor_count);
        self.context().tensors.wrapping_add(tensor)
    }
}

fn check(status: Status, action: &str) -> Result<(), Error> {
    if status == abi::OK {
        Ok(())
    } else {
        Err(Error::runtime(ulna::ErrorKind::Backend, format!("LiteRT has failed to {action}")))
    }
}
