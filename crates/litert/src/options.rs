//! The options of Arm NN's delegate, and loading a model as they say.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use ulna::{Buffer, Limits, Loader, Model};

use crate::{Error, limits_from_environment};

/// These only tune or observe Arm NN.
const IGNORED: [&str; 21] = [
    "allow-expanded-dims",
    "counter-capture-period",
    "debug-data",
    "dynamic-backends-path",
    "enable-external-profiling",
    "enable-fast-math",
    "enable-internal-profiling",
    "file-only-external-profiling",
    "gpu-enable-profiling",
    "gpu-kernel-profiling-enabled",
    "gpu-mlgo-tuning-file",
    "gpu-tuning-file",
    "gpu-tuning-level",
    "incoming-capture-file",
    "infer-output-shape",
    "internal-profiling-detail",
    "memory-import",
    "outgoing-capture-file",
    "profiling-file-format",
    "save-cached-network",
    "timeline-profiling",
];

/// How much is written to the standard error stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Severity {
    /// Also why each node is left to LiteRT.
    Debug,
    /// Also where the model runs.
    Info,
    /// Backends that are skipped, and layers that are slow.
    #[default]
    Warning,
    /// Nothing: errors go to the caller.
    Error,
}

/// How a model is loaded.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most threads; `None` is one for each fast core.
    pub threads: Option<usize>,
    /// Whether it is an error to leave a node to LiteRT.
    pub forbids_fallback: bool,
    /// How much the model may ask for.
    pub limits: Limits,
    backends: Option<Vec<String>>,
    allow_f16: bool,
    severity: Severity,
    gpu_cache: Option<PathBuf>,
    dot_file: Option<PathBuf>,
}

impl Options {
    /// The defaults, with the limits that the environment sets.
    pub fn from_environment() -> Result<Self, Error> {
        Ok(Self { limits: limits_from_environment()?, ..Self::default() })
    }

    /// Reads the environment, and then the keys and values that a delegate is given.
    pub fn parse(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, Error> {
        let mut options = Self::from_environment()?;
        for (key, value) in pairs {
            let set = options.set(&key, value.trim());
            set.map_err(|reason| Error::value(format!("option {key:?} with the value {value:?}: {reason}")))?;
        }
        // A script that lists a GPU among others should run on a build without one, as it does on a board without one.
        let lacks = |id: &String| !cfg!(feature = "wgpu") && matches!(id.as_str(), "GpuAcc" | "wgpu");
        if let Some(ids) = &mut options.backends
            && ids.iter().any(lacks)
            && !ids.iter().all(lacks)
        {
            ids.retain(|id| !lacks(id));
            options.log(Severity::Warning, "this build has no GPU backend, so it is skipped");
        }
        let registry = ulna::registry();
        if let Some(unknown) = options.backends().iter().find(|id| registry.get(id).is_none()) {
            return Err(Error::value(format!("there is no backend {unknown:?}; the choices are {registry:?}")));
        }
        Ok(options)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        let path = || (!value.is_empty()).then(|| PathBuf::from(value));
        match key {
            "backends" => {
                let ids: Vec<_> = value.split(',').map(str::trim).filter(|id| !id.is_empty()).map(Into::into).collect();
                if ids.is_empty() {
                    return Err("it lists no backend");
                }
                self.backends = Some(ids);
            }
            "cached-network-filepath" => self.gpu_cache = path().map(|file| file.with_added_extension("ulna-cache")),
            "disable-tflite-runtime-fallback" => self.forbids_fallback = parse_flag(value)?,
            "logging-severity" => {
                self.severity = match value.to_lowercase().as_str() {
                    "trace" | "debug" => Severity::Debug,
                    "info" => Severity::Info,
                    "warning" => Severity::Warning,
                    "error" | "fatal" => Severity::Error,
                    _ => return Err("expected trace, debug, info, warning, error or fatal"),
                }
            }
            "number-of-threads" => {
                let threads = value.parse().map_err(|_| "expected a count")?;
                self.threads = if threads == 0 { None } else { Some(threads) };
            }
            "reduce-fp32-to-fp16" => self.allow_f16 = parse_flag(value)?,
            "serialize-to-dot" => self.dot_file = path(),
            _ if IGNORED.contains(&key) => {}
            _ => return Err("there is no such option"),
        }
        Ok(())
    }

    /// The backends that may be used, the most preferred first.
    pub fn backends(&self) -> Vec<String> {
        self.backends.clone().unwrap_or_else(|| ulna::default_backends().into_iter().map(Into::into).collect())
    }

    /// Has `cpu-ref` take what Arm NN would leave to LiteRT, where there is no LiteRT.
    pub fn fall_back_to_reference(&mut self) {
        let is_reference = |id: &String| matches!(id.as_str(), "CpuRef" | "cpu-ref");
        if let Some(ids) = &mut self.backends
            && !self.forbids_fallback
            && !ids.iter().any(is_reference)
        {
            ids.push("cpu-ref".into());
        }
    }

    /// A loader with these options.
    pub fn loader(&self) -> Loader {
        let mut loader = Loader::new().backends(self.backends()).allow_f16(self.allow_f16).limits(self.limits);
        if let Some(threads) = self.threads {
            loader = loader.threads(threads);
        }
        #[cfg(feature = "wgpu")]
        if let Some(folder) = &self.gpu_cache {
            loader = loader.register(ulna::gpu::Wgpu::new().cache_folder(folder));
        }
        loader
    }

    /// Loads a file, and logs and draws where it runs. The drawing of any `piece` but 0 has that number in its name.
    pub fn load(&self, loader: &Loader, file: &Buffer, piece: usize) -> Result<Model, Error> {
        let model = loader.load_bytes(file.clone())?;
        model.warnings().iter().for_each(|warning| self.log(Severity::Warning, warning));
        for partition in model.signatures().iter().flat_map(|signature| &signature.partitions) {
            self.log(Severity::Info, format_args!("{} layers run on {}", partition.layers.len(), partition.backend));
        }
        if let Some(path) = &self.dot_file {
            let path = if piece == 0 { path.clone() } else { path.with_extension(format!("{piece}.dot")) };
            let network = loader.clone().dynamic_shapes(true).parse(file.clone())?;
            std::fs::write(&path, loader.explain(network.graph())?.dot().to_string())
                .map_err(|cause| Error::runtime((&cause).into(), format!("cannot write {path:?}: {cause}")))?;
        }
        Ok(model)
    }

    /// Writes a line to the standard error stream, if it is severe enough.
    pub fn log(&self, severity: Severity, message: impl Display) {
        if severity >= self.severity {
            let _ = writeln!(std::io::stderr(), "ulna: {message}");
        }
    }
}

fn parse_flag(value: &str) -> Result<bool, &'static str> {
    match value.to_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err("expected true, false, 1 or 0"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Options, Error> {
        Options::parse(pairs.iter().map(|&(key, value)| (key.into(), value.into())))
    }

    #[test]
    fn values_are_read_as_scripts_write_them() {
        let pairs = [("backends", " CpuAcc, CpuRef,"), ("reduce-fp32-to-fp16", "True"), ("number-of-threads", "0")];
        let options = parse(&pairs).unwrap();
        assert_eq!(options.backends(), ["CpuAcc", "CpuRef"]);
        assert_eq!((options.allow_f16, options.threads), (true, None));
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (pair, expected) in [
            (("backend", "CpuRef"), "no such option"),
            (("backends", "EthosNAcc"), r#"no backend "EthosNAcc""#),
            (("backends", ","), "lists no backend"),
            (("number-of-threads", "-1"), "expected a count"),
            (("logging-severity", "loud"), "expected trace"),
            (("disable-tflite-runtime-fallback", "yes"), "expected true"),
        ] {
            let message = parse(&[pair]).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
