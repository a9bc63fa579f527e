//! The formats that this build parses, and reading a file of one again for other shapes.

use ulna_import::{DynamicDimensions, Format, ParserOptions};
use ulna_runtime::Source;

use crate::last_rows::keep_last_rows;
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

/// A model's file, which is read again when a fixed dimension is resized, or when sizes break a parser's assumption.
#[derive(Debug)]
pub(crate) struct FileSource {
    pub format: &'static Format,
    pub data: ModelData,
    pub options: ParserOptions,
    /// The outputs that give only their last row.
    pub last_rows: Vec<String>,
}

impl FileSource {
    fn read(&self, signature: &str, shapes: &[Shape], dynamic: DynamicDimensions) -> Result<Graph, ParseError> {
        let mut options = self.options.clone();
        options.signature = Some(signature.into());
        options.dynamic = dynamic;
        options.input_shapes.clear();
        let signatures = (self.format.describe)(&self.data.bytes, &options.limits)?;
        if let Some(known) = signatures.into_iter().find(|known| known.name == signature) {
            let names = known.inputs.into_iter().map(|input| input.name).chain(self.options.fed_initializers.clone());
            for (name, shape) in names.zip(shapes) {
                options.input_shapes.push((name, shape.to_vec()));
            }
        }
        let mut graph = (self.format.parse)(self.data.clone(), &options)?.graph().clone();
        keep_last_rows(&mut graph, &self.last_rows).map_err(|error| ParseError::Options(error.to_string()))?;
        Ok(graph)
    }
}

impl Source for FileSource {
    fn graph(&self, signature: &str, shapes: &[Shape]) -> Result<Graph, RuntimeError> {
        self.read(signature, shapes, DynamicDimensions::DeclaredAndResized).map_err(resizing_error)
    }

    fn fixed_graph_for(&self, signature: &str, shapes: &[Shape]) -> Option<Result<Graph, RuntimeError>> {
        Some(self.read(signature, shapes, DynamicDimensions::None).map_err(resizing_error))
    }
}

fn resizing_error(error: ParseError) -> RuntimeError {
    Error::from(error).of_resizing()
}
