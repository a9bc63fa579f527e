//! Inputs that are WAV files.

use std::f32::consts::TAU;
use std::io::Cursor;

use hound::{SampleFormat, WavSpec, WavWriter};
use serde_json::Value;
use ulna::layers::{BinaryOperation, ElementwiseBinary};
use ulna::{Graph, Tensor};

use crate::{Folder, floats, parts};

/// The samples go by turns to the channels.
fn wav(sample_rate: u32, channels: u16, bits_per_sample: u16, samples: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let sample_format = if bits_per_sample == 32 { SampleFormat::Float } else { SampleFormat::Int };
    let mut file = Cursor::new(Vec::new());
    let mut writer =
        WavWriter::new(&mut file, WavSpec { channels, sample_rate, bits_per_sample, sample_format }).unwrap();
    for sample in samples {
        match sample_format {
            SampleFormat::Float => writer.write_sample(sample).unwrap(),
            SampleFormat::Int => {
                writer.write_sample((sample * (1 << (bits_per_sample - 1)) as f32).round() as i32).unwrap()
            }
        }
    }
    writer.finalize().unwrap();
    file.into_inner()
}

fn values(report: &Value) -> Vec<f32> {
    report["outputs"][0]["values"].as_array().unwrap().iter().map(|value| value.as_f64().unwrap() as f32).collect()
}

#[test]
fn sound_of_any_rate_and_form_gives_the_same_samples() {
    let folder = Folder::new();
    folder.write_identity("model", &[("x", &floats(&[1, 2000]))]);
    let tone = |hz: f32, rate: u32, at: u32| 0.4 * (TAU * hz * at as f32 / rate as f32).sin();
    for (rate, channels, bits) in [(16_000, 1, 16), (16_000, 2, 8), (8_000, 1, 24), (44_100, 2, 16), (48_000, 1, 32)] {
        // A tone above half of the model's rate must vanish, and not fold down.
        let sample = |at| tone(440.0, rate, at) + if rate > 40_000 { tone(11_000.0, rate, at) } else { 0.0 };
        let samples = (0..rate / 10).flat_map(|at| vec![sample(at); channels.into()]);
        let found =
            values(&folder.write("in.wav", wav(rate, channels, bits, samples)).json("run model --input in.wav"));
        let error = (100..1500).map(|at| (found[at as usize] - tone(440.0, 16_000, at)).abs()).fold(0.0, f32::max);
        // The filter may shift the sound by a part of a sample.
        assert!(error < 0.04 && found[1700..] == [0.0; 300], "{rate} Hz, {channels} channels, {bits} bits: {error}");
    }
}

#[test]
fn frames_are_streamed_through_a_state_or_a_binding() {
    let folder = Folder::new();
    for (name, is_state) in [("stateful", true), ("explicit", false)] {
        let mut graph = Graph::new();
        let frame = graph.input("frame", floats(&[2]));
        let before = if is_state {
            graph.state("sum", Tensor::zeros(floats(&[2])).unwrap()).unwrap()
        } else {
            graph.input("before", floats(&[2]))
        };
        let sum = graph.add(ElementwiseBinary::new(BinaryOperation::Add), &[before, frame]).unwrap();
        if is_state {
            graph.update_state(before, sum).unwrap();
        }
        graph.output("sum", sum).unwrap();
        ulna::save(&graph.into(), folder.path(name)).unwrap();
    }
    folder.write("in.wav", wav(1000, 1, 16, [0.5, 0.25, 0.5, 0.25, 0.5]));
    for model in ["stateful", "explicit --bind sum=before"] {
        let text = folder.stdout(&format!("run {model} --input in.wav --sample-rate 1000 --output-dir out"));
        assert_eq!(text, "   0.000 s  0.5 0.25\n   0.002 s  1.0 0.5\n   0.004 s  1.5 0.5\n");
        let saved = folder.read("out/0.npy");
        assert_eq!((parts(&saved).1, &parts(&saved).2[16..20]), (vec![3, 2], &1.5f32.to_le_bytes()[..]));
    }
    let lines = folder.stdout("run stateful --input in.wav --sample-rate 1000 --json");
    let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert_eq!((last["seconds"].as_f64(), values(&last)), (Some(0.004), vec![1.5, 0.5]));
}

#[test]
fn sound_that_cannot_be_used_is_refused() {
    let (folder, whole) = (Folder::new(), wav(16_000, 1, 16, [0.0; 100]));
    folder.write_identity("model", &[("x", &floats(&[100]))]);
    for (file, model, cause) in [
        (&whole[..], "digits.tflite", "sound needs an input of samples"),
        (&whole[..90], "model", "cannot be decoded"),
        (&wav(16_000, 1, 16, []), "model", "holds no sound"),
        (&wav(5, 1, 16, [0.0]), "model", "5 Hz is outside"),
    ] {
        let message = folder.write("in.wav", file).refusal(&format!("run {model} --input in.wav"));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_file_that_was_written_to_a_pipe_gives_the_same_samples() {
    let (folder, mut file) = (Folder::new(), wav(16_000, 1, 16, [0.5, -0.25]));
    folder.write_identity("model", &[("x", &floats(&[2]))]);
    for length in [0x7fff_f000, u32::MAX] {
        file[40..44].copy_from_slice(&length.to_le_bytes());
        assert_eq!(values(&folder.write("in.wav", &file).json("run model --input in.wav --no-mmap")), [0.5, -0.25]);
    }
}
