use ulna_runtime::Source;
use ulna_tflite_parser::{DynamicDimensions, ParserOptions};

use crate::{Buffer, Error, Graph, RuntimeError, Shape, tflite};

/// A `.tflite` file, which is read again for shapes that its graph does not suit.
pub(crate) struct TfliteSource {
    pub bytes: Buffer,
    pub options: ParserOptions,
}

impl Source for TfliteSource {
    fn graph(&self, signature: &str, shapes: &[Shape]) -> Result<Graph, RuntimeError> {
        let refusal = |error: crate::ParseError| Error::from(error).of_resizing();
        let described =
            tflite::describe(&self.bytes).map_err(refusal)?.into_iter().find(|known| known.name == signature);
        let names = described.into_iter().flat_map(|known| known.inputs).map(|input| input.name);
        let mut options = self.options.clone();
        options.input_shapes = names.zip(shapes.iter().map(|shape| shape.to_vec())).collect();
        options.signature = Some(signature.into());
        options.dynamic = DynamicDimensions::DeclaredAndResized;
        Ok(tflite::parse(self.bytes.clone(), &options).map_err(refusal)?.graph().clone())
    }

    fn fixed_graph(&self, signature: &str) -> Option<Graph> {
        let mut options = self.options.clone();
        options.signature = Some(signature.into());
        options.dynamic = DynamicDimensions::None;
        Some(tflite::parse(self.bytes.clone(), &options).ok()?.graph().clone())
    }
}

impl std::fmt::Debug for TfliteSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TfliteSource").field("bytes", &self.bytes.len()).finish_non_exhaustive()
    }
}
