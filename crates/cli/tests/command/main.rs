//! The `ulna` command, as its users run it.

mod arrays;
mod findings;
#[cfg(all(feature = "wgpu", target_os = "linux"))]
mod gpu;
mod images;
mod looking;
mod manual;
#[cfg(target_os = "linux")]
mod memory;
mod objects;
mod refusals;
mod released;
mod running;
mod shapes;
mod sounds;

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use ulna::{DataType, Graph, TensorInfo, ValueId};

const MODEL: &[u8] = include_bytes!("../../sample/digits.tflite");
const SEVEN: &[u8] = include_bytes!("../../sample/seven.png");
/// Small models, with inputs and LiteRT's outputs as NumPy saved them.
const RECORDED: &[u8] = include_bytes!("../../../ulna/tests/fixtures/recorded.zip");

/// A folder with the sample in it, in which the command runs.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("digits.tflite", MODEL).write("seven.png", SEVEN);
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Saves a model that gives its inputs back.
    fn write_identity(&self, name: &str, inputs: &[(&str, &TensorInfo)]) -> &Self {
        let mut graph = Graph::new();
        for &(name, info) in inputs {
            let value = graph.input(name, info.clone());
            graph.output(name, value).unwrap();
        }
        ulna::save(&graph.into(), self.path(name)).unwrap();
        self
    }

    /// Saves the model that `build` makes of an input, with the outputs that it gives.
    fn write_model(
        &self,
        name: &str,
        input: TensorInfo,
        build: impl FnOnce(&mut Graph, ValueId) -> Vec<ValueId>,
    ) -> &Self {
        let mut graph = Graph::new();
        let input = graph.input("x", input);
        for (position, output) in build(&mut graph, input).into_iter().enumerate() {
            graph.output(format!("y{position}"), output).unwrap();
        }
        ulna::save(&graph.into(), self.path(name)).unwrap();
        self
    }

    fn command(&self, arguments: &str) -> Command {
        // An emulated test cannot start an emulated program by itself.
        let emulator = std::env::var("ULNA_EMULATOR").unwrap_or_default();
        let mut words = emulator.split_whitespace().chain([env!("CARGO_BIN_EXE_ulna")]).chain(arguments.split(' '));
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0);
        command
    }

    /// The exit status, stdout and stderr.
    fn ulna(&self, arguments: &str) -> (i32, String, String) {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    }

    fn stdout(&self, arguments: &str) -> String {
        let (status, stdout, stderr) = self.ulna(arguments);
        assert_eq!((status, &*stderr), (0, ""), "{arguments}");
        stdout
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.stdout(&format!("{arguments} --json"))).unwrap()
    }

    /// The one message of a command that must fail.
    fn refusal(&self, arguments: &str) -> String {
        let (status, stdout, stderr) = self.ulna(arguments);
        assert_eq!((status, &*stdout, stderr.lines().count()), (1, "", 1), "{arguments}: {stderr}");
        stderr
    }

    /// The name of the best class.
    fn classify(&self, arguments: &str) -> String {
        let stdout = self.stdout(&format!("run digits.tflite --top 1 {arguments}"));
        stdout.split_whitespace().last().unwrap().into()
    }
}

/// Says that a test, or its rest, did not run. The test harness would hide `eprintln!`.
fn skip(reason: &str) {
    std::io::stderr().write_all(format!("skipped: {reason}\n").as_bytes()).unwrap();
}

fn floats(shape: &[usize]) -> TensorInfo {
    TensorInfo::new(shape, DataType::F32).unwrap()
}

fn npy(element: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{element}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn recorded(path: &str) -> Vec<u8> {
    unzipped(RECORDED, path)
}

fn unzipped(archive: &[u8], path: &str) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(Cursor::new(archive)).unwrap();
    let mut contents = Vec::new();
    archive.by_name(path).unwrap().read_to_end(&mut contents).unwrap();
    contents
}

/// The type, the shape and the data of an `.npy` file.
fn parts(mut file: &[u8]) -> (String, Vec<u64>, &[u8]) {
    let header = npyz::NpyHeader::from_reader(&mut file).unwrap();
    (header.dtype().descr(), header.shape().into(), file)
}
