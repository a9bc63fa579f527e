use std::path::Path;
use std::sync::Arc;

use ulna_runtime::{Key, Options};
use ulna_tflite_parser::ParserOptions;

use crate::{
    Backend, BackendRegistry, Buffer, Error, Limits, Model, Network, SignatureInfo, ThreadPool, default_backends,
    read_file, registry,
};

/// Loads and compiles models, with options.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");
/// let model = ulna::Loader::new().backends(["cpu-ref"]).threads(1).load(path)?;
/// assert_eq!(model.inputs()[0].info.shape(), [1, 28, 28, 1]);
/// # Ok::<(), ulna::Error>(())
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct Loader {
    pub(crate) registry: BackendRegistry,
    pub(crate) options: Options,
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

    /// Whether 3×3 convolutions may use Winograd's method, as they do by default. It is faster, but a value that is far
    /// larger than its neighbours leaves rounding errors in results whose windows do not hold it.
    pub fn winograd(mut self, allowed: bool) -> Self {
        self.options.backend_options.no_winograd = !allowed;
        self
    }

    /// The shape of an input that has dynamic dimensions in a `.tflite` file. A `.ulna` file has none.
    pub fn input_shape(mut self, name: impl Into<String>, shape: impl AsRef<[usize]>) -> Self {
        self.parser.input_shapes.push((name.into(), shape.as_ref().into()));
        self
    }

    /// Whether unknown operators become `StandIn` layers, which a registered backend may run. If not, they are refused.
    /// A `.ulna` file always keeps those that it was saved with.
    pub fn stand_ins(mut self, stand_ins: bool) -> Self {
        self.parser.stand_ins = stand_ins;
        self
    }

    /// The seed of a `.tflite` file's random operators, which makes their numbers the same at every load. Without it,
    /// they use the file's seeds, or else new ones. A `.ulna` file always keeps the seeds that it was saved with.
    pub fn seed(mut self, seed: u64) -> Self {
        self.parser.seed = Some(seed);
        self
    }

    /// Compiles only the signature of this name.
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.signature = Some(name.into());
        self
    }

    /// How much memory, work and nesting a model may ask for.
    pub fn limits(mut self, limits: Limits) -> Self {
        (self.options.limits, self.parser.limits) = (limits, limits);
        self
    }

    /// Loads a `.tflite` or `.ulna` file, whatever its name. It is mapped, and must not change while the model lives.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model, Error> {
        self.load_bytes(read_file(path)?)
    }

    /// Loads the contents of such a file: a `Vec<u8>`, static bytes or a [`Buffer`].
    ///
    /// ```
    /// let model = ulna::Loader::new().load_bytes(include_bytes!("../../cli/sample/digits.tflite"))?;
    /// # assert_eq!(model.outputs()[0].info.shape(), [1, 10]);
    /// # Ok::<(), ulna::Error>(())
    /// ```
    pub fn load_bytes(&self, bytes: impl Into<Buffer>) -> Result<Model, Error> {
        self.compile(self.parse(bytes)?)
    }

    /// The network in the contents of a file, to look at, to [`save`](crate::save) or to [compile](Self::compile).
    pub fn parse(&self, bytes: impl Into<Buffer>) -> Result<Network, Error> {
        let bytes = bytes.into();
        if !ulna_serializer::is_ulna(&bytes) {
            return self.chosen(ulna_tflite_parser::parse(bytes, &self.parser)?);
        }
        let network = self.chosen(ulna_serializer::read(bytes, &self.parser.limits)?)?;
        self.parser.input_shapes.iter().try_for_each(|(name, shape)| check_saved_shape(&network, name, shape))?;
        Ok(network)
    }

    /// All signatures in the contents of a file, with their inputs and which of their dimensions are dynamic.
    pub fn describe(&self, bytes: &Buffer) -> Result<Vec<SignatureInfo>, Error> {
        if !ulna_serializer::is_ulna(bytes) {
            return Ok(ulna_tflite_parser::describe(bytes)?);
        }
        Ok(ulna_serializer::read(bytes.clone(), &self.parser.limits)?.signatures().iter().map(Into::into).collect())
    }

    /// Compiles a [`Network`], or a [`Graph`](crate::Graph) that was built in code.
    pub fn compile(&self, network: impl Into<Network>) -> Result<Model, Error> {
        Ok(Model::compile(&self.chosen(network.into())?, &self.registry, &self.options)?)
    }

    /// The network with only the signature that was asked for, if one was.
    pub(crate) fn chosen(&self, network: Network) -> Result<Network, Error> {
        let Some(name) = &self.signature else { return Ok(network) };
        let signatures = network.signatures();
        let position = Key::Name(name).find("signature", signatures.iter().map(|signature| &*signature.name))?;
        Ok(if signatures.len() == 1 { network } else { Network::new(name, signatures[position].graph.clone()) })
    }
}

/// Refuses a shape that no input of its name has.
fn check_saved_shape(network: &Network, name: &str, given: &[usize]) -> Result<(), Error> {
    let inputs: Vec<_> =
        network.signatures().iter().flat_map(|signature| SignatureInfo::from(signature).inputs).collect();
    let first = Key::Name(name).find("input", inputs.iter().map(|input| &*input.name))?;
    if inputs.iter().any(|input| input.name == name && *input.info.shape() == *given) {
        return Ok(());
    }
    Err(Error::FixedShape { name: name.into(), saved: inputs[first].info.shape(), given: given.into() })
}
