use std::path::Path;
use std::sync::Arc;

use ulna_runtime::{Key, Options};
use ulna_tflite_parser::ParserOptions;

use crate::{Backend, BackendRegistry, Buffer, Error, Model, Network, ThreadPool};

/// Every backend of this build, whether it can run here or not.
pub fn registry() -> BackendRegistry {
    let mut registry = BackendRegistry::new();
    #[cfg(feature = "avx")]
    registry.register(ulna_avx::Avx::new());
    #[cfg(feature = "neon")]
    registry.register(ulna_neon::Neon::new());
    registry.register(ulna_cpu_ref::CpuRef::new());
    registry
}

/// The backends that are used unless others are listed: the fastest CPU backend that can run here, then `cpu-ref`.
pub fn default_backends() -> Vec<&'static str> {
    let registry = registry();
    let available = |id: &&str| registry.get(id).is_some_and(|backend| backend.availability().is_ok());
    ["avx", "neon"].into_iter().find(available).into_iter().chain(["cpu-ref"]).collect()
}

/// Loads a `.tflite` file with the defaults of [`Loader`].
pub fn load(path: impl AsRef<Path>) -> Result<Model, Error> {
    Loader::new().load(path)
}

/// Loads and compiles models, with options.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");
/// let model = ulna::Loader::new().backends(["cpu-ref"]).threads(1).load(path)?;
/// assert_eq!(model.inputs()[0].info.shape(), [1, 28, 28, 1]);
/// # Ok::<(), ulna::Error>(())
/// ```
#[must_use]
#[derive(Debug)]
pub struct Loader {
    registry: BackendRegistry,
    options: Options,
    parser: ParserOptions,
    signature: Option<String>,
}

impl Default for Loader {
    fn default() -> Self {
        let options = Options::new(default_backends());
        Self { registry: registry(), options, parser: ParserOptions::default(), signature: None }
    }
}

impl Loader {
    /// The [`default_backends`], with one thread for each fast core.
    pub fn new() -> Self {
        Self::default()
    }

    /// The ids of the backends to use. Each layer goes to the first that takes it.
    pub fn backends(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.backends = ids.into_iter().map(Into::into).collect();
        self
    }

    /// Makes another backend known, so that [`Self::backends`] can list it.
    pub fn register(mut self, backend: impl Backend + 'static) -> Self {
        self.registry.register(backend);
        self
    }

    /// The most threads for one run, the caller's included.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.backend_options.threads = Some(threads);
        self
    }

    /// Takes further threads from the application's pool, not from the one that all models share.
    pub fn pool(mut self, pool: impl ThreadPool + 'static) -> Self {
        self.options.backend_options.pool = Some(Arc::new(pool));
        self
    }

    /// Whether float layers may compute in `f16` on processors where that is faster, at the cost of precision.
    pub fn allow_f16(mut self, allow_f16: bool) -> Self {
        self.options.backend_options.allow_f16 = allow_f16;
        self
    }

    /// The shape of an input whose dimensions the file leaves open.
    pub fn input_shape(mut self, name: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.parser.input_shapes.push((name.into(), shape.into()));
        self
    }

    /// Whether unknown operators become `StandIn` layers, which a registered backend may run. If not, they are refused.
    pub fn stand_ins(mut self, stand_ins: bool) -> Self {
        self.parser.stand_ins = stand_ins;
        self
    }

    /// Compiles only the signature of this name.
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.signature = Some(name.into());
        self
    }

    /// How often the body of a loop may run before the run fails; by default 100,000 times.
    pub fn max_iterations(mut self, limit: u64) -> Self {
        self.options.limits.iterations = limit;
        self
    }

    /// Loads a `.tflite` file. It is mapped into memory, and must not change while the model lives.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model, Error> {
        self.compile(ulna_tflite_parser::parse_file(path, &self.parser)?)
    }

    /// Loads the contents of a `.tflite` file: a `Vec<u8>`, static bytes or a [`Buffer`].
    pub fn load_bytes(&self, bytes: impl Into<Buffer>) -> Result<Model, Error> {
        self.compile(ulna_tflite_parser::parse(bytes, &self.parser)?)
    }

    /// Compiles a [`Network`], or a [`Graph`](crate::Graph) that was built in code.
    pub fn compile(&self, network: impl Into<Network>) -> Result<Model, Error> {
        let mut network = network.into();
        if let Some(name) = &self.signature {
            let names = network.signatures().iter().map(|signature| &*signature.name);
            network = Network::new(name, network.signatures()[Key::Name(name).find("signature", names)?].graph.clone());
        }
        Ok(Model::compile(&network, &self.registry, &self.options)?)
    }
}
