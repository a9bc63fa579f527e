use std::path::{Path, PathBuf};
use std::sync::Arc;

use ulna_core::dynamic::dimensions_mut;
use ulna_runtime::{Key, Options, Source};
use ulna_tflite_parser::{DynamicDimensions, ParserOptions};

#[cfg(feature = "onnx")]
use crate::onnx_source::{self, OnnxSource};
use crate::tflite_source::TfliteSource;
use crate::{
    Backend, BackendRegistry, Buffer, Error, Limits, Model, Network, SignatureInfo, ThreadPool, default_backends,
    registry,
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
    pub(crate) parser: ParserOptions,
    dynamic_shapes: Option<bool>,
    pub(crate) path: Option<PathBuf>,
    pub(crate) mmap: Option<bool>,
    #[cfg(feature = "onnx")]
    pub(crate) external_files: Option<crate::onnx::ExternalFiles>,
}

impl Default for Loader {
    fn default() -> Self {
        let options = Options::new(default_backends());
        Self {
            registry: registry(),
            options,
            parser: ParserOptions::default(),
            dynamic_shapes: None,
            path: None,
            mmap: None,
            #[cfg(feature = "onnx")]
            external_files: None,
        }
    }
}

impl Loader {
    /// The [`default_backends`], with one thread for each fast core that the loading thread may use.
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
    /// [`Self::compare`] shows that cost for a model.
    pub fn allow_f16(mut self, allow_f16: bool) -> Self {
        self.options.backend_options.allow_f16 = allow_f16;
        self
    }

    /// Whether 3×3 convolutions may use Winograd's method, as they do by default. It is faster, and rounds a
    /// little more.
    pub fn winograd(mut self, allowed: bool) -> Self {
        self.options.backend_options.no_winograd = !allowed;
        self
    }

    /// The shape that an input has in a new session. In a `.tflite` or `.onnx` file, fixed dimensions can change too.
    pub fn input_shape(mut self, name: impl Into<String>, shape: impl AsRef<[usize]>) -> Self {
        self.parser.input_shapes.push((name.into(), shape.as_ref().into()));
        self
    }

    /// Whether the dynamic dimensions of a `.tflite` or `.onnx` file stay dynamic. By default they do in a loaded model, and do not
    /// in what [`Self::parse`] gives. A model that is loaded without them cannot be resized, and lets go of its file.
    pub fn dynamic_shapes(mut self, dynamic: bool) -> Self {
        self.dynamic_shapes = Some(dynamic);
        self
    }

    /// Makes an output an input after each run, without a copy, in every signature that has both. That carries a KV cache
    /// or a recurrent state over. Where `DynamicUpdateSlice` makes the one of the other, only the slice is written.
    pub fn bind(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.options.bindings.push((output.into(), input.into()));
        self
    }

    /// Whether unknown operators become `StandIn` layers, which a registered backend may run. If not, they are refused.
    /// A `.ulna` file always keeps those that it was saved with.
    pub fn stand_ins(mut self, stand_ins: bool) -> Self {
        self.parser.stand_ins = stand_ins;
        self
    }

    /// The seed of a file's random operators, which makes their numbers the same at every load. Without it,
    /// they use the file's seeds, or else new ones. A `.ulna` file always keeps the seeds that it was saved with.
    pub fn seed(mut self, seed: u64) -> Self {
        self.parser.seed = Some(seed);
        self
    }

    /// Compiles only the signature of this name.
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.parser.signature = Some(name.into());
        self
    }

    /// How much memory, work and nesting a model may ask for.
    pub fn limits(mut self, limits: Limits) -> Self {
        (self.options.limits, self.parser.limits) = (limits, limits);
        self
    }

    /// See [`ParserOptions::buffers`].
    #[doc(hidden)]
    pub fn buffers(mut self, buffers: Vec<Buffer>) -> Self {
        self.parser.buffers = buffers;
        self
    }

    /// Where the file is whose contents are given as bytes. An ONNX model's external data is read from its folder.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // The process may change its folder later. A path that has no absolute form cannot be opened either.
        self.path = Some(std::path::absolute(&path).unwrap_or(path));
        self
    }

    /// Has files [mapped](Buffer::map) if `true`, and [read](Buffer::read) if `false`; an ONNX model's external data too.
    /// By default they are [snapshots](Buffer::snapshot).
    ///
    /// Mapping copies nothing, but overwriting a file while its model lives then gives wrong answers, or ends the
    /// process with SIGBUS. Reading writes no temporary file, but keeps the whole file in memory.
    pub fn mmap(mut self, mmap: bool) -> Self {
        self.mmap = Some(mmap);
        self
    }

    /// Ties the loader and its clones to one model: they open its external data once, for all that they parse and load.
    #[doc(hidden)]
    #[cfg_attr(not(feature = "onnx"), allow(unused_mut))]
    pub fn for_one_model(mut self) -> Self {
        #[cfg(feature = "onnx")]
        self.external_files.get_or_insert_default();
        self
    }

    /// Takes from another loader where the model's files are, how they are opened, and those that it has opened.
    #[doc(hidden)]
    pub fn files_of(self, other: &Self) -> Self {
        Self {
            path: other.path.clone(),
            mmap: other.mmap,
            #[cfg(feature = "onnx")]
            external_files: other.external_files.clone(),
            ..self
        }
    }

    /// The contents of a file, taken as [`Self::mmap`] says.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Buffer, Error> {
        let contents = match self.mmap {
            None => Buffer::snapshot(path),
            Some(true) => Buffer::map(path),
            Some(false) => Buffer::read(path),
        };
        contents.map_err(Error::Io)
    }

    /// Loads a `.tflite`, `.onnx` or `.ulna` file, whatever its name. Unless it is [mapped](Self::mmap), it may then change.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model, Error> {
        self.clone().path(path.as_ref()).load_bytes(self.read_file(path)?)
    }

    /// Loads the contents of such a file: a `Vec<u8>`, static bytes or a [`Buffer`].
    ///
    /// ```
    /// let model = ulna::Loader::new().load_bytes(include_bytes!("../../cli/sample/digits.tflite"))?;
    /// # assert_eq!(model.outputs()[0].info.shape(), [1, 10]);
    /// # Ok::<(), ulna::Error>(())
    /// ```
    pub fn load_bytes(&self, bytes: impl Into<Buffer>) -> Result<Model, Error> {
        let (bytes, mut options) = (bytes.into(), self.options.clone());
        #[cfg(feature = "onnx")]
        self.refuse_before_copying(&bytes)?;
        // Reading the model again for other shapes must find the same external data.
        let loader = self.clone().for_one_model();
        // Kept layers report their shapes, so these must be fixed.
        let dynamic = self.dynamic_shapes.unwrap_or(!options.keep_layers);
        options.check_default_shapes = !self.parser.input_shapes.is_empty();
        if self.dynamic_shapes != Some(false) && !ulna_serializer::is_ulna(&bytes) {
            options.source = Some(loader.source(bytes.clone()));
        }
        Ok(Model::compile(&loader.read(bytes, dynamic)?, &self.registry, &options)?)
    }

    /// The network in the contents of a file, to look at, to [`save`](crate::save) or to [compile](Self::compile).
    pub fn parse(&self, bytes: impl Into<Buffer>) -> Result<Network, Error> {
        self.read(bytes.into(), self.dynamic_shapes == Some(true))
    }

    /// All signatures in the contents of a file, with their inputs and which of their dimensions are dynamic.
    pub fn describe(&self, bytes: &Buffer) -> Result<Vec<SignatureInfo>, Error> {
        #[cfg(feature = "onnx")]
        if crate::onnx::is_onnx(bytes) {
            return Ok(vec![onnx_source::describe(bytes, &self.parser.limits)?]);
        }
        if !ulna_serializer::is_ulna(bytes) {
            return Ok(ulna_tflite_parser::describe(bytes)?);
        }
        Ok(ulna_serializer::read(bytes.clone(), &self.parser.limits)?.signatures().iter().map(Into::into).collect())
    }

    /// Compiles a [`Network`], or a [`Graph`](crate::Graph) that was built in code.
    pub fn compile(&self, network: impl Into<Network>) -> Result<Model, Error> {
        Ok(Model::compile(&self.chosen(network.into())?, &self.registry, &self.options)?)
    }

    /// Copying gigabytes of external data takes seconds. A model whose weights are larger than the limit on memory
    /// is likely to be refused, so it is first tried with its files mapped.
    #[cfg(feature = "onnx")]
    fn refuse_before_copying(&self, bytes: &Buffer) -> Result<(), Error> {
        if self.mmap == Some(true) || self.path.is_none() || !crate::onnx::is_onnx(bytes) {
            return Ok(());
        }
        let weight_bytes = self.stored_weight_bytes(bytes).unwrap_or(0);
        let is_external = weight_bytes > bytes.len() as u64;
        if is_external && weight_bytes > self.options.limits.memory_bytes {
            Self { mmap: Some(true), external_files: None, ..self.clone() }.load_bytes(bytes.clone())?;
        }
        Ok(())
    }

    fn source(&self, bytes: Buffer) -> Arc<dyn Source> {
        #[cfg(feature = "onnx")]
        if crate::onnx::is_onnx(&bytes) {
            return Arc::new(OnnxSource::new(bytes, self));
        }
        Arc::new(TfliteSource { bytes, options: self.parser.clone() })
    }

    /// A parser cannot tell whether the file or the caller's shapes make an operator's operands disagree. If the file
    /// can be read without those shapes, they are the cause.
    fn read(&self, bytes: Buffer, dynamic: bool) -> Result<Network, Error> {
        match self.translate(bytes.clone(), dynamic) {
            Err(Error::Parse(crate::ParseError::Damaged(message))) if !self.parser.input_shapes.is_empty() => {
                let mut plain = self.clone();
                plain.parser.input_shapes.clear();
                let is_sound = plain.translate(bytes, true).is_ok();
                Err(if is_sound { crate::ParseError::Options(message) } else { crate::ParseError::Damaged(message) }
                    .into())
            }
            outcome => outcome,
        }
    }

    fn translate(&self, bytes: Buffer, dynamic: bool) -> Result<Network, Error> {
        #[cfg(feature = "onnx")]
        if crate::onnx::is_onnx(&bytes) {
            return self.chosen(OnnxSource::new(bytes, self).parse(dynamic)?);
        }
        if ulna_serializer::is_ulna(&bytes) {
            let network = self.chosen(ulna_serializer::read(bytes, &self.parser.limits)?)?;
            return self
                .parser
                .input_shapes
                .iter()
                .try_fold(network, |network, (name, shape)| with_default_shape(&network, name, shape));
        }
        let mut options = self.parser.clone();
        options.dynamic = if dynamic { DynamicDimensions::Declared } else { DynamicDimensions::None };
        self.chosen(ulna_tflite_parser::parse(bytes, &options)?)
    }

    /// The network with only the signature that was asked for, if one was.
    pub(crate) fn chosen(&self, network: Network) -> Result<Network, Error> {
        let Some(name) = &self.parser.signature else { return Ok(network) };
        let signatures = network.signatures();
        let position = Key::Name(name).find("signature", signatures.iter().map(|signature| &*signature.name))?;
        if signatures.len() == 1 {
            return Ok(network);
        }
        Ok(with_metadata(Network::new(name, signatures[position].graph.clone()), &network))
    }
}

/// A saved network in which the inputs of a name have another default shape, where their dynamic dimensions allow it.
fn with_default_shape(network: &Network, name: &str, given: &[usize]) -> Result<Network, Error> {
    let inputs: Vec<_> =
        network.signatures().iter().flat_map(|signature| SignatureInfo::from(signature).inputs).collect();
    let first = Key::Name(name).find("input", inputs.iter().map(|input| &*input.name))?;
    let mut suits = false;
    let mut signatures = network.signatures().iter().map(|signature| {
        let mut graph = signature.graph.clone();
        for input in signature.graph.inputs().iter().filter(|input| input.name == name) {
            suits |= dimensions_mut(&mut graph).set_defaults(&signature.graph.info(input.value).shape(), given);
        }
        (&signature.name, graph)
    });
    let mut changed =
        signatures.next().map(|(name, graph)| Network::new(name, graph)).expect("a network has a signature");
    signatures.try_for_each(|(name, graph)| changed.add_signature(name, graph))?;
    let refusal = || Error::FixedShape { name: name.into(), saved: inputs[first].info.shape(), given: given.into() };
    suits.then(|| with_metadata(changed, network)).ok_or_else(refusal)
}

fn with_metadata(mut network: Network, original: &Network) -> Network {
    original.metadata().for_each(|(name, bytes)| network.set_metadata(name, bytes.clone()));
    network
}
