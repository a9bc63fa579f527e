use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Budget, Error, ErrorKind, Graph, NodeView, Shared, Tensor, TensorInfo};

/// A way to run layers. The runtime gives each backend whole partitions, which it may fuse and lay out as it likes.
pub trait Backend: Send + Sync {
    /// The id by which users list it, such as `neon`.
    fn id(&self) -> &str;

    /// Other names by which users may list it, such as Arm NN's `CpuAcc`. Several backends may share one.
    fn aliases(&self) -> &[&str] {
        &[]
    }

    /// What the backend would run on here, or why it cannot run here.
    fn availability(&self) -> Result<String, String>;

    /// Why it should be skipped unless no other backend is listed, if it should: as a GPU that is only imitated.
    fn last_resort(&self) -> Option<String> {
        None
    }

    /// Whether it takes a layer; if not, the reason.
    fn supports(&self, node: NodeView<'_>) -> Result<(), String>;

    /// Whether it is asked about layers with [rare types](crate::DataType::is_rare). If not, it sees no such tensor.
    fn takes_rare_types(&self) -> bool {
        false
    }

    /// Whether each run copies its inputs to another device and its outputs back. The runtime then passes on a
    /// partition that is too cheap to pay for the copies, if later backends take its layers.
    fn copies_tensors(&self) -> bool {
        false
    }

    /// Whether it would compute a layer by Winograd's method, in fewer multiplications than the layer counts. Predictions
    /// of time ask this.
    fn uses_winograd(&self, _node: NodeView<'_>, _options: &BackendOptions) -> bool {
        false
    }

    /// Compiles a graph that has no states and only layers that [`Self::supports`] took.
    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError>;

    /// For a graph whose sizes will change: does the work that holds for all of them, such as fusing layers. `graph` has
    /// the first real sizes. `None` declines, and each set of sizes then goes through [`Self::compile`].
    ///
    /// [`Self::supports`] has not been asked. The graph may have unused inputs, and may give an output twice.
    fn prepare(&self, _graph: &Graph, _options: &BackendOptions) -> Option<Box<dyn PreparedGraph>> {
        None
    }
}

impl dyn Backend + '_ {
    /// Whether the runtime may give it a layer, by the layer's types and by [`Backend::supports`]; if not, the reason.
    pub fn takes(&self, node: NodeView<'_>) -> Result<(), String> {
        match node.input_infos().chain(node.output_infos()).find(|info| info.data_type().is_rare()) {
            Some(rare) if !self.takes_rare_types() => Err(format!("it takes no {}", rare.data_type())),
            _ => self.supports(node),
        }
    }
}

/// What a backend keeps of a graph from one set of sizes to the next.
pub trait PreparedGraph: Send {
    /// A program for the same graph at some sizes, or `None` if the backend does not take all its layers at those.
    ///
    /// Only shapes differ from call to call, with the sizes in descriptors and the constants that hold sizes.
    fn specialize(&mut self, graph: &Graph, options: &BackendOptions)
    -> Result<Option<Arc<dyn Program>>, BackendError>;
}

/// A compiled partition. It is immutable, and shared by all sessions of a model.
pub trait Program: Send + Sync {
    /// The working memory for one session.
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError>;

    /// The same for a session of many partitions, which run one at a time. This is what the runtime calls. A backend
    /// can keep in `session` what they all use, such as an arena or threads.
    fn executor_in(self: Arc<Self>, _session: &Shared) -> Result<Box<dyn Executor>, BackendError> {
        self.executor()
    }

    /// The bytes of working memory that an executor uses, if the backend knows them.
    fn arena_bytes(&self) -> Option<usize> {
        None
    }

    /// Those of them that it does not share with the model's earlier partitions.
    fn added_arena_bytes(&self) -> Option<usize> {
        self.arena_bytes()
    }
}

/// One session's use of a [`Program`].
pub trait Executor: Send {
    /// Computes the outputs. Both lists are in the graph's order and have its shapes and types. The outputs
    /// may hold anything beforehand.
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError>;

    /// The same for outputs in the user's memory. Implementing it spares a copy of them.
    fn run_into(&mut self, inputs: Inputs<'_>, outputs: Outputs<'_>) -> Result<(), BackendError> {
        let mut own = outputs.infos().cloned().map(Tensor::zeros).collect::<Result<Vec<_>, _>>()?;
        self.run(inputs, &mut own)?;
        for (output, result) in outputs.0.iter_mut().zip(&own) {
            if (result.data_type(), result.elements()) != (output.data_type(), output.elements()) {
                return Err(BackendError::new(format!("it gave {} for an output of {}", result.info(), output.info())));
            }
            output.copy_from(result);
        }
        Ok(())
    }

    /// Like [`Self::run`], and tells how long each step took. A backend that has no steps to show gives none.
    fn profile(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<Vec<Step>, BackendError> {
        self.run(inputs, outputs).map(|()| Vec::new())
    }
}

/// The inputs of one run: a choice from a list of tensors, so that making one allocates nothing.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    tensors: &'a [Tensor],
    chosen: Option<&'a [usize]>,
}

impl<'a> Inputs<'a> {
    /// The tensors at the `chosen` positions. Reading one that is out of range panics.
    pub fn chosen(tensors: &'a [Tensor], chosen: &'a [usize]) -> Self {
        Self { tensors, chosen: Some(chosen) }
    }

    /// The input at a position. It panics, as indexing does, if there is none.
    #[inline]
    pub fn get(self, position: usize) -> &'a Tensor {
        &self.tensors[self.chosen.map_or(position, |chosen| chosen[position])]
    }

    /// All inputs, in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a Tensor> {
        (0..self.chosen.map_or(self.tensors.len(), <[usize]>::len)).map(move |position| self.get(position))
    }
}

impl<'a> From<&'a [Tensor]> for Inputs<'a> {
    fn from(tensors: &'a [Tensor]) -> Self {
        Self { tensors, chosen: None }
    }
}

/// The outputs of one run, whose bytes can be written but whose tensors cannot be taken away.
#[derive(Debug)]
pub struct Outputs<'a>(&'a mut [Tensor]);

impl Outputs<'_> {
    /// The shape and the encoding of each, in order.
    pub fn infos(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.0.iter().map(Tensor::info)
    }

    /// The bytes of each, in order.
    pub fn bytes_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        self.0.iter_mut().map(Tensor::bytes_mut)
    }
}

impl<'a> From<&'a mut [Tensor]> for Outputs<'a> {
    fn from(tensors: &'a mut [Tensor]) -> Self {
        Self(tensors)
    }
}

/// One timed piece of a run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Step {
    /// The kinds of the layers that it computes.
    pub layers: Vec<&'static str>,
    /// The [operator](crate::Node::operator) of the first of them.
    pub operator: Option<&'static str>,
    /// The backend's id, which the runtime fills in.
    pub backend: String,
    /// The backend's name for how it computes them.
    pub kernel: String,
    /// The multiply-adds of those layers, by their definition.
    pub multiply_adds: u64,
    /// Whether those are in 8-bit integers.
    pub integer: bool,
    /// The bytes of its operands, weights included, and of its results.
    pub bytes: u64,
    /// How long it took. Within a loop, this and the counts above are those of all rounds together.
    pub time: Duration,
}

/// Threads that an application lends to Ulna. Any `Fn(job)` is one, such as `|job| pool.spawn(job)`.
pub trait ThreadPool: Send + Sync {
    /// Runs a job on another thread. A run never waits for a job that has not started.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);
}

impl<F: Fn(Box<dyn FnOnce() + Send>) + Send + Sync> ThreadPool for F {
    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        self(job);
    }
}

/// What a backend is told when it compiles.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct BackendOptions {
    /// The most threads for one run, the caller's included. `None` is one for each fast core that the compiling thread may use.
    pub threads: Option<usize>,
    /// Where further threads come from. `None` is a pool on the compiling thread's cores, which models share.
    pub pool: Option<Arc<dyn ThreadPool>>,
    /// Whether float layers may compute in `f16` where that is faster. Inputs and outputs stay `f32`.
    pub allow_f16: bool,
    /// Whether to do without Winograd's method, which makes 3×3 convolutions faster and their rounding errors larger.
    pub no_winograd: bool,
    /// Where a backend counts the memory of its program and of one executor. The runtime sets it from its limits.
    pub budget: Budget,
    /// What all partitions of the model share while they are compiled, such as a cache of packed weights. The runtime
    /// gives each model a new one. Whoever compiles with a backend directly keeps those weights alive with the options.
    pub shared: Shared,
}

impl BackendOptions {
    /// The default options with a number of threads.
    pub fn with_threads(threads: usize) -> Self {
        Self { threads: Some(threads), ..Self::default() }
    }
}

impl fmt::Debug for BackendOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackendOptions")
            .field("threads", &self.threads)
            .field("allow_f16", &self.allow_f16)
            .field("no_winograd", &self.no_winograd)
            .finish_non_exhaustive()
    }
}

/// Why a backend could not compile or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct BackendError {
    message: String,
    cause: Option<Box<Error>>,
}

impl BackendError {
    /// An error with a message that names the cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None }
    }

    /// [`ErrorKind::Backend`], unless the cause is a limit, a lack of memory or a cancellation.
    pub fn kind(&self) -> ErrorKind {
        match self.cause.as_deref().map(Error::kind) {
            Some(kind @ (ErrorKind::Limit | ErrorKind::OutOfMemory | ErrorKind::Cancelled)) => kind,
            _ => ErrorKind::Backend,
        }
    }

    /// The cause, if it is an [`Error::PastLimit`]. That refuses the model: no other backend is tried.
    pub fn past_limit(&self) -> Option<&Error> {
        self.cause.as_deref().filter(|cause| cause.limit().is_some())
    }

    /// The cause, if the backend is not to blame: a limit, a lack of memory or a cancellation.
    pub fn outside_cause(&self) -> Option<&Error> {
        if self.kind() == ErrorKind::Backend { None } else { self.cause.as_deref() }
    }
}

impl From<Error> for BackendError {
    fn from(error: Error) -> Self {
        Self { message: error.to_string(), cause: Some(error.into()) }
    }
}
