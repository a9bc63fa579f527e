//! The `ulna` command, as its users run it.

use std::fs;
use std::io::{Cursor, Read};
use std::process::Command;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgba, RgbaImage};
use serde_json::Value;
use tempfile::TempDir;

const MODEL: &[u8] = include_bytes!("../sample/digits.tflite");
const SEVEN: &[u8] = include_bytes!("../sample/seven.png");
/// Small models, with inputs and LiteRT's outputs as NumPy saved them.
const RECORDED: &[u8] = include_bytes!("../../ulna/tests/fixtures/recorded.zip");

/// A folder with the sample in it, in which the command runs.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("digits.tflite", MODEL).write("seven.png", SEVEN);
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    /// The exit status, stdout and stderr.
    fn ulna(&self, arguments: &str) -> (i32, String, String) {
        // An emulated test cannot start an emulated program by itself.
        let emulator = std::env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").ok();
        let emulator = emulator.filter(|_| cfg!(target_arch = "aarch64")).unwrap_or_default();
        let mut words = emulator.split_whitespace().chain([env!("CARGO_BIN_EXE_ulna")]).chain(arguments.split(' '));
        let output = Command::new(words.next().unwrap()).args(words).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    }

    fn stdout(&self, arguments: &str) -> String {
        let (status, stdout, stderr) = self.ulna(arguments);
        assert_eq!((status, &*stderr), (0, ""), "{arguments}");
        stdout
    }

    /// The name of the best class.
    fn classify(&self, arguments: &str) -> String {
        let stdout = self.stdout(&format!("run digits.tflite --top 1 {arguments}"));
        stdout.split_whitespace().last().unwrap().into()
    }
}

fn seven() -> DynamicImage {
    image::load_from_memory(SEVEN).unwrap()
}

fn encoded(picture: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn npy(element: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{element}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn recorded(path: &str) -> Vec<u8> {
    let (mut archive, mut contents) = (zip::ZipArchive::new(Cursor::new(RECORDED)).unwrap(), Vec::new());
    archive.by_name(path).unwrap().read_to_end(&mut contents).unwrap();
    contents
}

/// The type, the shape and the data of an `.npy` file.
fn parts(mut file: &[u8]) -> (String, Vec<u64>, &[u8]) {
    let header = npyz::NpyHeader::from_reader(&mut file).unwrap();
    (header.dtype().descr(), header.shape().into(), file)
}

/// A picture's pixels as the model's int8 input.
fn stored(picture: &DynamicImage) -> Vec<u8> {
    picture.thumbnail_exact(28, 28).to_luma8().iter().map(|pixel| pixel ^ 0x80).collect()
}

#[test]
fn the_sample_is_a_seven() {
    let stdout = Folder::new().stdout("run digits.tflite --input seven.png --backends cpu-ref --top 2");
    insta::assert_snapshot!(stdout);
}

#[test]
fn pictures_of_every_form_give_the_same_class() {
    let grey = seven().to_luma8();
    let ink_only = RgbaImage::from_fn(grey.width(), grey.height(), |x, y| Rgba([0, 0, 0, 255 - grey[(x, y)][0]]));
    // One EXIF entry: orientation 6, to be turned clockwise by a quarter.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let mut sideways = Vec::new();
    let mut encoder = PngEncoder::new(&mut sideways);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    seven().rotate270().write_with_encoder(encoder).unwrap();

    let folder = Folder::new();
    for (name, file) in [
        ("grey.jpg", encoded(&seven(), ImageFormat::Jpeg)),
        ("colour.jpg", encoded(&seven().to_rgb8().into(), ImageFormat::Jpeg)),
        ("deep.png", encoded(&seven().to_rgb16().into(), ImageFormat::Png)),
        ("transparent.png", encoded(&ink_only.into(), ImageFormat::Png)),
        ("sideways.png", sideways),
        ("no-extension", encoded(&seven().thumbnail_exact(90, 40), ImageFormat::Png)),
    ] {
        assert_eq!(folder.write(name, file).classify(&format!("--input {name}")), "seven", "{name}");
    }
}

#[test]
fn mean_and_std_apply_to_the_pixels() {
    let folder = Folder::new();
    let scores = |options: &str| folder.stdout(&format!("run digits.tflite --top 10 --input seven.png{options}"));
    assert_eq!(scores(" --mean 0 --std 255"), scores(""));
    assert_ne!(scores(" --mean -250 --std 510"), scores(""));
}

#[test]
fn arrays_in_either_order_give_the_same_saved_output() {
    let (folder, pixels) = (Folder::new(), stored(&seven()));
    let by_column: Vec<_> = (0..28 * 28).map(|at| pixels[at % 28 * 28 + at / 28]).collect();
    folder.write("c.npy", npy("|i1", "False", "1, 28, 28, 1", &pixels));
    folder.write("f.npy", npy("|i1", "True", "1, 28, 28, 1", &by_column));
    let [c, fortran] = ["c", "f"].map(|name| {
        assert_eq!(folder.classify(&format!("--input {name}.npy --output-dir out/{name}")), "seven");
        let outputs = folder.0.path().join("out").join(name);
        assert_eq!(fs::read_dir(&outputs).unwrap().count(), 1);
        fs::read(outputs.join("0.npy")).unwrap()
    });
    assert_eq!(c, fortran);
    let saved = npyz::NpyFile::new(&c[..]).unwrap();
    assert_eq!(saved.shape(), [1, 10]);
    assert!(saved.into_vec::<i8>().unwrap()[7] > 100);
}

#[test]
fn outputs_are_saved_as_numpy_saves_them() {
    for case in ["open_batch/float32", "open_batch/int8", "RANK/float32", "CAST/float16", "CAST/bool"] {
        let (folder, input) = (Folder::new(), recorded(&format!("{case}/0/in0.npy")));
        let (element, shape, data) = parts(&input);
        let size = element.trim_matches('\'')[2..].parse().unwrap();
        let swapped: Vec<_> = data.chunks(size).flat_map(|number| number.iter().rev().copied()).collect();
        let shape: String = shape.iter().map(|dim| format!("{dim},")).collect();
        let big_endian = npy(&element.trim_matches('\'').replace('<', ">"), "False", &shape, &swapped);
        for input in [&input, &big_endian] {
            folder.write("model", recorded(&format!("{case}/model.tflite"))).write("in.npy", input);
            folder.stdout("run model --input in.npy --output-dir .");
            let saved = fs::read(folder.0.path().join("0.npy")).unwrap();
            assert_eq!(parts(&saved), parts(&recorded(&format!("{case}/0/out0.npy"))), "{case}");
        }
    }
}

#[test]
fn a_shape_sets_open_dimensions_only() {
    let folder = Folder::new();
    folder.write("model", recorded("open_batch/float32/model.tflite"));
    folder.write("in.npy", recorded("open_batch/float32/0/in0.npy"));
    assert!(folder.stdout("run model --input in.npy --shape 3x2x4").contains("float32[3,8]"));
    assert!(folder.stdout("bench model --shape 5,2,4").contains("median"));
    for (arguments, message) in [
        ("bench model --shape 1,3,4", "must be float32[?,2,4], but --shape is [1, 3, 4]"),
        ("run model --input in.npy --shape 5,2,4", "must be float32[5,2,4], but the file holds float32[3,2,4]"),
        ("bench model --shape 4000000000,2,4", "past the limit"),
    ] {
        let (status, _, stderr) = folder.ulna(arguments);
        assert!(status == 1 && stderr.contains(message), "{stderr}");
    }
}

#[test]
fn a_signature_is_chosen_by_name() {
    let folder = Folder::new();
    folder.write("model", recorded("signatures_share_a_variable/float32/model.tflite"));
    for (name, run, output) in [("add", 0, "y: float32[3]"), ("scale", 1, "y: float32[2,3]")] {
        folder.write("in.npy", recorded(&format!("signatures_share_a_variable/float32/{run}.{name}/in0.npy")));
        assert!(folder.stdout(&format!("run model --signature {name} --input in.npy")).starts_with(output));
    }
}

#[test]
fn labels_are_read_as_editors_save_them() {
    let text = "null\neins\nzwei\ndrei\nvier\nfünf\nsechs\nsieben\nacht\nneun";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = Folder::new();
    for file in [
        text.into(),
        format!("\u{feff}{}\r\n\r\n", text.replace('\n', " \r\n")).into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', "\n\n").into(),
        text.replace("null", "").into(),
        utf16(&format!("\u{feff}{text}")),
    ] as [Vec<u8>; _]
    {
        assert_eq!(folder.write("labels.txt", &file).classify("--input seven.png --labels labels.txt"), "sieben");
    }
    folder.write("labels.txt", text.replace("sieben", "\x1b[2J"));
    assert_eq!(folder.classify("--input seven.png --labels labels.txt"), "\\u{1b}[2J");
}

#[test]
fn bench_reports_times_and_steps() {
    let folder = Folder::new();
    let report: Value = serde_json::from_str(&folder.stdout("bench digits.tflite --runs 3 --profile --json")).unwrap();
    assert!(["load_ms", "first_ms", "median_ms"].iter().all(|key| report[key].as_f64().unwrap() > 0.0), "{report}");
    let steps = report["profile"].as_array().unwrap();
    assert!(steps.iter().map(|step| step["lost_ms"].as_f64().unwrap()).rev().is_sorted(), "{report}");
    assert!(folder.stdout("bench digits.tflite --input seven.png --runs 1 --profile").contains("Convolution2d"));
}

#[test]
fn an_unavailable_backend_is_explained_and_skipped() {
    let (folder, foreign) = (Folder::new(), if cfg!(target_arch = "aarch64") { "avx" } else { "neon" });
    let list = folder.stdout("backends");
    assert!(list.contains(&format!("{foreign:<8} unavailable")) && list.contains("cpu-ref  available"), "{list}");
    let run = |backends: &str| folder.ulna(&format!("run digits.tflite --input seven.png --backends {backends}"));
    let (status, _, stderr) = run(&format!("{foreign},cpu-ref"));
    assert!(status == 0 && stderr.starts_with(&format!("warning: {foreign} is unavailable")), "{stderr}");
    assert_eq!(run(foreign).0, 1);
}

#[test]
fn bad_input_gets_one_message_and_no_output() {
    let folder = Folder::new();
    folder
        .write("empty", "")
        .write("text", "neither a model nor a picture")
        .write("cut.tflite", &MODEL[..MODEL.len() / 2])
        .write("cut.png", &SEVEN[..SEVEN.len() / 2])
        .write("cut.npy", npy("|i1", "False", "1, 28, 28, 1", &[0; 100]))
        .write("double.npy", npy("<f8", "False", "1, 28, 28, 1", &[0; 8 * 784]))
        .write("flat.npy", npy("|i1", "False", "784,", &[0; 784]))
        .write("good.npy", npy("|i1", "False", "1, 28, 28, 1", &[0; 784]))
        .write("latin1.txt", b"f\xfcnf");
    let models = ["missing", "empty", "text", "cut.tflite"].map(|model| format!("{model} --input seven.png"));
    let options = [
        "--threads 1",
        "--input seven.png --input seven.png",
        "--input missing",
        "--input empty",
        "--input text",
        "--input cut.png",
        "--input cut.npy",
        "--input double.npy",
        "--input flat.npy",
        "--input good.npy --mean 1",
        "--input seven.png --mean 1,2,3",
        "--input seven.png --std 0",
        "--input seven.png --shape 1,32,32,1",
        "--input seven.png --shape other=1,28,28,1",
        "--input seven.png --signature other",
        "--input seven.png --backends npu",
        "--input seven.png --labels text",
        "--input seven.png --labels latin1.txt",
    ];
    let mut messages = String::new();
    for arguments in models.into_iter().chain(options.map(|options| format!("digits.tflite {options}"))) {
        let (status, stdout, stderr) = folder.ulna(&format!("run {arguments} --output-dir out"));
        assert_eq!((status, &*stdout, stderr.lines().count()), (1, "", 1), "{arguments}: {stderr}");
        assert!(!folder.0.path().join("out").exists(), "{arguments}");
        messages += &format!("{arguments}\n    {stderr}");
    }
    insta::assert_snapshot!(messages);
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in ["run", "walk", "bench digits.tflite --runs 0", "run digits.tflite --threads 0"] {
        assert_eq!(Folder::new().ulna(arguments).0, 2, "{arguments}");
    }
}
