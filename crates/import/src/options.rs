use ulna_core::{Buffer, Limits};

/// How a model is read, in any format.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ParserOptions {
    /// Whether unknown operators become [`StandIn`](ulna_core::layers::StandIn) layers. If not, they are an error.
    pub stand_ins: bool,
    /// Other shapes for inputs, by name. Each goes to the inputs of that name whose dynamic dimensions allow it. If there
    /// are none, it resizes the first. Without one, a dynamic dimension has the size in a TFLite file, or 1 in an ONNX file.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// The initializers of an ONNX file that become inputs, after the others and in this order. Its graph must also
    /// declare them as inputs.
    pub fed_initializers: Vec<String>,
    /// Which dimensions of the inputs stay dynamic.
    pub dynamic: DynamicDimensions,
    /// The only signature to read, if the model has it.
    pub signature: Option<String>,
    /// The seed of all random operators. Without one, each has the seed that the file gives it, or else a new one
    /// every time the file is read.
    pub seed: Option<u64>,
    /// How much the model may ask for.
    pub limits: Limits,
    /// If there are any, these are a TFLite file's buffers from number 1 on. A delegate's weights lie outside what it parses.
    pub buffers: Vec<Buffer>,
}

/// Which dimensions of the inputs are [dynamic](ulna_core::Graph::dimension) in the network. The others have the sizes
/// in the file, or those among the options. A dimension that an operator needs to be fixed is always fixed,
/// and a `tracing` warning names that operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DynamicDimensions {
    /// None. Shapes that depend on the data are dynamic all the same.
    #[default]
    None,
    /// Those that the file declares so. Where it gives no names, they are `d0`, `d1` and so on.
    Declared,
    /// In a TFLite file, also those that the options resize, which have no names.
    DeclaredAndResized,
}
