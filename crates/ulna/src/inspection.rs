//! Looking inside a model: where its layers run, what each gives, and where two backends differ.

use crate::formats::format_of;
use crate::{Buffer, Divergence, Error, Explanation, Graph, Loader, Tensor};

impl Loader {
    /// Whether graphs are [optimized](crate::optimize) before the backends get them, as by default they are.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.options.optimize = optimize;
        self
    }

    /// Whether sessions keep the results of every layer, for [`Session::layers`](crate::Session::layers).
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");
    /// let mut session = ulna::Loader::new().keep_layers(true).load(path)?.session()?;
    /// session.run()?;
    /// for (layer, results) in session.layers() {
    ///     println!("{layer} gives {:?}", results[0]);
    /// }
    /// # assert_eq!(session.layers().last().unwrap().1, [session.output(0)?]);
    /// # Ok::<(), ulna::Error>(())
    /// ```
    pub fn keep_layers(mut self, keep_layers: bool) -> Self {
        self.options.keep_layers = keep_layers;
        self
    }

    /// Tells which backend each layer of a graph gets, and why earlier ones decline it.
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");
    /// let loader = ulna::Loader::new().backends(["CpuRef"]);
    /// let explanation = loader.explain(loader.parse(ulna::read_file(path)?)?.graph())?;
    /// assert!(explanation.layers().iter().all(|layer| layer.backend == Some("cpu-ref")));
    /// assert!(explanation.dot().to_string().contains("BackendID : cpu-ref"));
    /// # Ok::<(), ulna::Error>(())
    /// ```
    pub fn explain(&self, graph: &Graph) -> Result<Explanation, Error> {
        Ok(ulna_runtime::explain(graph, &self.registry, &self.options)?)
    }

    /// The bytes that the constants take in a `.tflite` or `.onnx` file, some of which are widened as they are read.
    #[doc(hidden)]
    pub fn stored_weight_bytes(&self, file: &Buffer) -> Option<u64> {
        let format = format_of(file).ok()??;
        (format.weight_bytes)(file, &self.options.limits)
    }

    /// Runs a graph on this loader's backends and on those of `reference`, and compares each layer.
    ///
    /// ```
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");
    /// let loader = ulna::Loader::new();
    /// let network = loader.parse(ulna::read_file(path)?)?;
    /// let image = ulna::Tensor::from_values([1, 28, 28, 1], &[7i8; 28 * 28])?;
    /// let divergence = loader.compare(network.graph(), &[image], ["cpu-ref"])?;
    /// assert!(divergence.first_past(&ulna::Tolerance::default()).is_none());
    /// # Ok::<(), ulna::Error>(())
    /// ```
    pub fn compare(
        &self,
        graph: &Graph,
        inputs: &[Tensor],
        reference: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Divergence, Error> {
        Ok(ulna_runtime::compare(graph, inputs, &self.registry, &self.options, reference)?)
    }
}
