//! `.onnx` files in the loader's terms.

use ulna_runtime::Source;

use crate::onnx::{self, DeclaredPort, DeclaredSize, ParserOptions};
use crate::{Buffer, Error, Graph, Limits, Loader, Network, RuntimeError, Shape, SignatureInfo, TensorInfo, tflite};

/// An `.onnx` file, which is read again for shapes that its graph does not suit.
#[derive(Debug)]
pub(crate) struct OnnxSource {
    bytes: Buffer,
    options: ParserOptions,
}

impl OnnxSource {
    pub fn new(bytes: Buffer, loader: &Loader) -> Self {
        let mut options = ParserOptions::default();
        options.path = loader.path.clone();
        options.read_external_data = loader.mmap == Some(false);
        options.map_external_data = loader.mmap == Some(true);
        options.external_files = loader.external_files.clone();
        options.input_shapes = loader.parser.input_shapes.clone();
        options.seed = loader.parser.seed;
        options.limits = loader.parser.limits;
        Self { bytes, options }
    }

    pub fn parse(&self, dynamic: bool) -> Result<Network, crate::ParseError> {
        let mut options = self.options.clone();
        options.dynamic = dynamic;
        onnx::parse(self.bytes.clone(), &options)
    }

    fn resized(&self, shapes: &[Shape], dynamic: bool) -> Result<Graph, RuntimeError> {
        let refusal = |error: crate::ParseError| Error::from(error).of_resizing();
        let inputs = onnx::describe(&self.bytes, &self.options.limits).map_err(refusal)?.inputs;
        let mut resized = Self { bytes: self.bytes.clone(), options: self.options.clone() };
        resized.options.input_shapes =
            inputs.into_iter().zip(shapes).map(|(input, shape)| (input.name, shape.to_vec())).collect();
        Ok(resized.parse(dynamic).map_err(refusal)?.graph().clone())
    }
}

impl Source for OnnxSource {
    fn graph(&self, _: &str, shapes: &[Shape]) -> Result<Graph, RuntimeError> {
        self.resized(shapes, true)
    }

    fn fixed_graph_for(&self, _: &str, shapes: &[Shape]) -> Option<Result<Graph, RuntimeError>> {
        Some(self.resized(shapes, false))
    }

    /// The file gives no size to a dynamic dimension, so nothing says that the default one will be used.
    fn fixed_graph(&self, _: &str) -> Option<Graph> {
        let is_asked_for = !self.options.input_shapes.is_empty();
        Some(is_asked_for.then(|| self.parse(false))?.ok()?.graph().clone())
    }
}

/// The one signature of a file. Its dynamic dimensions have size 1.
pub(crate) fn describe(bytes: &Buffer, limits: &Limits) -> Result<SignatureInfo, Error> {
    let input = |port: DeclaredPort| {
        let sizes = port.shape.as_deref().unwrap_or_default();
        let size = |size: &DeclaredSize| if let DeclaredSize::Fixed(size) = *size { size } else { 1 };
        let info =
            TensorInfo::new(Vec::from_iter(sizes.iter().map(size)), port.data_type.expect("an input has a type"))?;
        let open = sizes.iter().map(|size| matches!(size, DeclaredSize::Dynamic(_))).collect();
        Ok(tflite::internal::input_info(port.name, info, open, port.shape.is_none()))
    };
    let inputs = onnx::describe(bytes, limits)?.inputs.into_iter().map(input).collect::<Result<_, Error>>()?;
    let mut signature = SignatureInfo::from(&Network::from(Graph::new()).signatures()[0]);
    signature.inputs = inputs;
    Ok(signature)
}
