use std::path::{Path, PathBuf};
use std::sync::Arc;

use ulna_core::Signature;
use ulna_core::dynamic::dimensions_mut;
use ulna_import::{DynamicDimensions, Format, ParserOptions};
use ulna_runtime::{Key, Options};

use crate::formats::{self, FileSource, format_of};
use crate::last_rows::keep_last_rows;
use crate::{
    Backend, BackendRegistry, Buffer, Error, FileAccess, Limits, Model, ModelData, Network, SignatureInfo, ThreadPool,
    default_backends, registry,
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
    dynamic_shapes: Option<bool>,
    last_rows: Vec<String>,
    path: Option<PathBuf>,
    access: FileAccess,
}

impl Default for Loader {
    fn default() -> Self {
        let options = Options::new(default_backends());
        Self {
            registry: registry(),
            options,
            parser: ParserOptions::default(),
            dynamic_shapes: None,
            last_rows: Vec::new(),
            path: None,
            access: FileAccess::Snapshot,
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

    /// Makes an initializer of an `.onnx` file an input, after the others, if its graph also declares it as one. It then
    /// has no default value, and is neither folded nor packed.
    pub fn feed_initializer(mut self, name: impl Into<String>) -> Self {
        self.parser.fed_initializers.push(name.into());
        self
    }

    /// Whether the dynamic dimensions of a `.tflite` or `.onnx` file stay dynamic. By default they do in a loaded model, and do not
    /// in what [`Self::parse`] gives. A model that is loaded without them cannot be resized, and lets go of its file.
    pub fn dynamic_shapes(mut self, dynamic: bool) -> Self {
        self.dynamic_shapes = Some(dynamic);
        self
    }

    /// Makes an output an input after each run, without a copy, in every signature that has both. That carries a KV cache
    /// or a recurrent state over. Where the output is the input with new rows or a new slice, only those are written.
    pub fn bind(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.options.bindings.push((output.into(), input.into()));
        self
    }

    /// Whether a [bound](Self::bind) `f32` KV cache of a dynamic model is kept in `f16`. That halves its memory and the time to
    /// read it, and rounds the keys and values. Callers still give and get `f32`.
    pub fn f16_cache(mut self, f16_cache: bool) -> Self {
        self.options.f16_cache = f16_cache;
        self
    }

    /// Has an output give only its last row: `[batch, tokens, n]` becomes `[batch, 1, n]`. The layers that treat each row
    /// alike then compute no others, which spares a language model most of the work for a prompt's logits.
    pub fn last_row(mut self, output: impl Into<String>) -> Self {
        self.last_rows.push(output.into());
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
        // The process may change its folder before a model is loaded.
        self.path = Some(std::path::absolute(&path).unwrap_or(path));
        self
    }

    /// Has files [mapped](Buffer::map) if `true`, and [read](Buffer::read) if `false`; an ONNX model's external data too.
    /// By default they are [snapshots](Buffer::snapshot).
    ///
    /// Mapping copies nothing, but overwriting a file while its model lives then gives wrong answers, or ends the
    /// process with SIGBUS. Reading writes no temporary file, but keeps the whole file in memory.
    pub fn mmap(mut self, mmap: bool) -> Self {
        self.access = if mmap { FileAccess::Map } else { FileAccess::Read };
        self
    }

    /// Opens a model's file as [`Self::mmap`] says, to [parse](Self::parse) or [load](Self::load_bytes) it more than once
    /// with the same external data.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<ModelData, Error> {
        ModelData::open(path, self.access).map_err(Error::Io)
    }

    /// Loads a `.tflite`, `.onnx` or `.ulna` file, whatever its name. Unless it is [mapped](Self::mmap), it may then change.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model, Error> {
        self.load_bytes(self.open(path)?)
    }

    /// Loads the contents of such a file: a `Vec<u8>`, static bytes, a [`Buffer`] or what [`Self::open`] gives.
    ///
    /// ```
    /// let model = ulna::Loader::new().load_bytes(include_bytes!("../../cli/sample/digits.tflite"))?;
    /// # assert_eq!(model.outputs()[0].info.shape(), [1, 10]);
    /// # Ok::<(), ulna::Error>(())
    /// ```
    pub fn load_bytes(&self, bytes: impl Into<ModelData>) -> Result<Model, Error> {
        let (data, mut options) = (self.with_path(bytes.into()), self.options.clone());
        // Kept layers report their shapes, so these must be fixed.
        let dynamic = self.dynamic_shapes.unwrap_or(!options.keep_layers);
        options.check_default_shapes = !self.parser.input_shapes.is_empty();
        if let Some(format) = format_of(&data.bytes)? {
            self.refuse_before_copying(format, &data)?;
            if self.dynamic_shapes != Some(false) {
                let source = FileSource {
                    format,
                    data: data.clone(),
                    options: self.parser.clone(),
                    last_rows: self.last_rows.clone(),
                };
                options.source = Some(Arc::new(source));
            }
        }
        Ok(Model::compile(&self.read(data, dynamic)?, &self.registry, &options)?)
    }

    /// The network in the contents of a file, to look at, to [`save`](crate::save) or to [compile](Self::compile).
    pub fn parse(&self, bytes: impl Into<ModelData>) -> Result<Network, Error> {
        self.read(self.with_path(bytes.into()), self.dynamic_shapes == Some(true))
    }

    /// All signatures in the contents of a file, with their inputs and which of their dimensions are dynamic.
    pub fn describe(&self, bytes: &Buffer) -> Result<Vec<SignatureInfo>, Error> {
        if let Some(format) = format_of(bytes)? {
            return Ok((format.describe)(bytes, &self.parser.limits)?);
        }
        let network = ulna_serializer::read(bytes.clone(), &self.parser.limits)?;
        Ok(network.signatures().iter().map(SignatureInfo::from).collect())
    }

    /// Compiles a [`Network`], or a [`Graph`](crate::Graph) that was built in code.
    pub fn compile(&self, network: impl Into<Network>) -> Result<Model, Error> {
        Ok(Model::compile(&self.chosen(network.into())?, &self.registry, &self.options)?)
    }

    /// Gives plain bytes the [path](Self::path) that the loader has been told.
    fn with_path(&self, data: ModelData) -> ModelData {
        match &self.path {
            Some(path) if data.origin().is_none() => ModelData::at(data.bytes, path, self.access),
            _ => data,
        }
    }

    /// Copying gigabytes of external data takes seconds. A model whose weights are larger than the limit on memory
    /// is likely to be refused, so it is first tried with its files mapped.
    fn refuse_before_copying(&self, format: &Format, data: &ModelData) -> Result<(), Error> {
        let Some((path, access)) = data.origin() else { return Ok(()) };
        if !format.has_external_data || access == FileAccess::Map {
            return Ok(());
        }
        let weight_bytes = (format.weight_bytes)(&data.bytes, &self.options.limits).unwrap_or(0);
        let is_external = weight_bytes > data.bytes.len() as u64;
        if is_external && weight_bytes > self.options.limits.memory_bytes {
            self.load_bytes(ModelData::at(data.bytes.clone(), path, FileAccess::Map))?;
        }
        Ok(())
    }

    fn read(&self, data: ModelData, dynamic: bool) -> Result<Network, Error> {
        if let Some(format) = format_of(&data.bytes)? {
            let mut options = self.parser.clone();
            options.dynamic = if dynamic { DynamicDimensions::Declared } else { DynamicDimensions::None };
            return self.chosen(formats::parse(format, &data, &options)?);
        }
        let mut network = self.chosen(ulna_serializer::read(data.bytes, &self.parser.limits)?)?;
        for (name, shape) in &self.parser.input_shapes {
            network = with_default_shape(&network, name, shape)?;
        }
        Ok(network)
    }

    /// The network with only the signature and the rows that were asked for.
    pub(crate) fn chosen(&self, network: Network) -> Result<Network, Error> {
        let network = self.with_chosen_signature(network)?;
        // Only the ONNX parser makes such inputs.
        for name in &self.parser.fed_initializers {
            Key::Name(name).find("input", network.graph().inputs().iter().map(|input| &*input.name))?;
        }
        if self.last_rows.is_empty() {
            return Ok(network);
        }
        let mut signatures = network.signatures().to_vec();
        for name in &self.last_rows {
            let outputs = signatures.iter().flat_map(|signature| signature.graph.outputs());
            Key::Name(name).find("output", outputs.map(|output| &*output.name))?;
        }
        for signature in &mut signatures {
            keep_last_rows(&mut signature.graph, &self.last_rows)?;
        }
        with_signatures(&network, signatures)
    }

    fn with_chosen_signature(&self, network: Network) -> Result<Network, Error> {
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
    let mut signatures = network.signatures().to_vec();
    for signature in &mut signatures {
        let graph = &mut signature.graph;
        let named = graph.inputs().iter().filter(|input| input.name == name);
        let shapes: Vec<_> = named.map(|input| graph.info(input.value).dims()).collect();
        for shape in shapes {
            suits |= dimensions_mut(graph).set_defaults(&shape, given);
        }
    }
    if !suits {
        return Err(Error::FixedShape { name: name.into(), saved: inputs[first].info.shape(), given: given.into() });
    }
    with_signatures(network, signatures)
}

fn with_signatures(network: &Network, mut signatures: Vec<Signature>) -> Result<Network, Error> {
    let main = signatures.remove(0);
    let mut changed = Network::new(&main.name, main.graph);
    for signature in signatures {
        changed.add_signature(&signature.name, signature.graph)?;
    }
    Ok(with_metadata(changed, network))
}

fn with_metadata(mut network: Network, original: &Network) -> Network {
    original.metadata().for_each(|(name, bytes)| network.set_metadata(name, bytes.clone()));
    network
}
