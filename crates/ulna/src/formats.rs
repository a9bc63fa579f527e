//! The formats that this build parses, and reading a file of one again for other shapes.

use ulna_import::{DynamicDimensions, Format, ParserOptions};
use ulna_runtime::Source;

use crate::{Error, Graph, ModelData, Network, ParseError, RuntimeError, Shape};

const FORMATS: &[Format] = &[
    #[cfg(feature = "onnx")]
    crate::onnx::FORMAT,
    #[cfg(feature = "tflite")]
    crate::tflite::FORMAT,
];

/// The format of a file, or `None` for a `.ulna` file, which holds a network and needs no parser.
pub(crate) fn format_of(bytes: &[u8]) -> Result<Option<&'static Format>, ParseError> {
    if ulna_serializer::is_ulna(bytes) {
        return Ok(None);
    }
    if let Some(format) = FORMATS.iter().find(|format| (format.recognizes)(bytes)) {
        return Ok(Some(format));
    }
    if cfg!(feature = "tflite") {
        // The TFLite parser's refusal says what the file is instead.
        return Ok(FORMATS.last());
    }
    let reason = "this build reads no such file; the Cargo features `tflite` and `onnx` add those formats";
    Err(ParseError::Unsupported(reason.into()))
}

/// Reads a file. A parser cannot tell whether the file or the caller's shapes make an operator's operands disagree, so
/// a file that seems damaged is read again without those shapes.
pub(crate) fn parse(format: &Format, data: &ModelData, options: &ParserOptions) -> Result<Network, ParseError> {
    match (format.parse)(data.clone(), options) {
        Err(ParseError::Damaged(message)) if !options.input_shapes.is_empty() => {
            let mut plain = options.clone();
            plain.input_shapes.clear();
            plain.dynamic = DynamicDimensions::Declared;
            match (format.parse)(data.clone(), &plain) {
                Ok(_) => Err(ParseError::Options(message)),
                Err(_) => Err(ParseError::Damaged(message)),
            }
        }
        outcome => outcome,
    }
}

/// A model's file, which is read again for shapes that its graph does not suit.
#[derive(Debug)]
pub(crate) struct FileSource {
    pub format: &'static Format,
    pub data: ModelData,
    pub options: ParserOptions,
}

impl FileSource {
    fn read(&self, signature: &str, shapes: Option<&[Shape]>, dynamic: DynamicDimensions) -> Result<Graph, ParseError> {
        let mut options = self.options.clone();
        options.signature = Some(signature.into());
        options.dynamic = dynamic;
        if let Some(shapes) = shapes {
            let signatures = (self.format.describe)(&self.data.bytes, &options.limits)?;
            let inputs = signatures.into_iter().find(|known| known.name == signature).map(|known| known.inputs);
            let inputs = inputs.unwrap_or_default().into_iter();
            options.input_shapes = inputs.zip(shapes).map(|(input, shape)| (input.name, shape.to_vec())).collect();
        }
        Ok((self.format.parse)(self.data.clone(), &options)?.graph().clone())
    }

    fn resized(&self, signature: &str, shapes: &[Shape], dynamic: DynamicDimensions) -> Result<Graph, RuntimeError> {
        self.read(signature, Some(shapes), dynamic).map_err(|error| Error::from(error).of_resizing())
    }
}

impl Source for FileSource {
    fn graph(&self, signature: &str, shapes: &[Shape]) -> Result<Graph, RuntimeError> {
        self.resized(signature, shapes, DynamicDimensions::DeclaredAndResized)
    }

    fn fixed_graph_for(&self, signature: &str, shapes: &[Shape]) -> Option<Result<Graph, RuntimeError>> {
        Some(self.resized(signature, shapes, DynamicDimensions::None))
    }

    fn fixed_graph(&self, signature: &str) -> Option<Graph> {
        // If neither the file nor the caller gives sizes, nothing says that the default ones will be used.
        if !self.format.stores_default_sizes && self.options.input_shapes.is_empty() {
            return None;
        }
        self.read(signature, None, DynamicDimensions::None).ok()
    }
}
