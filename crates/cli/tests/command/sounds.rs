//! Inputs that are WAV files.

use std::f32::consts::TAU;

use serde_json::Value;
use ulna::layers::{BinaryOperation, ElementwiseBinary};
use ulna::{Graph, Tensor};

use crate::{Folder, floats, parts};

const PCM: u16 = 1;
const ADPCM: u16 = 2;
const FLOAT: u16 = 3;
const A_LAW: u16 = 6;
const MU_LAW: u16 = 7;
const EXTENSIBLE: u16 = 0xfffe;

/// A chunk of odd length is padded.
fn chunk(name: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [name, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
}

fn riff(chunks: &[Vec<u8>]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

/// The body of a `fmt ` chunk.
fn format(code: u16, rate: u32, channels: u16, bits: u16) -> Vec<u8> {
    let block = channels * bits.div_ceil(8);
    let mut body = Vec::new();
    body.extend(code.to_le_bytes());
    body.extend(channels.to_le_bytes());
    body.extend(rate.to_le_bytes());
    body.extend((rate * u32::from(block)).to_le_bytes());
    body.extend(block.to_le_bytes());
    body.extend(bits.to_le_bytes());
    body
}

/// The same in the extensible form, for one channel at 16 kHz.
fn extensible(code: u16, bits: u16, valid_bits: u16) -> Vec<u8> {
    let mut body = format(EXTENSIBLE, 16_000, 1, bits);
    body.extend(22u16.to_le_bytes());
    body.extend(valid_bits.to_le_bytes());
    body.extend(4u32.to_le_bytes());
    body.extend(code.to_le_bytes());
    body.extend(b"\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71");
    body
}

/// The samples go by turns to the channels. With 32 bits they are floats.
fn wav(rate: u32, channels: u16, bits: u16, samples: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let mut data = Vec::new();
    for sample in samples {
        let integer = (sample * f32::from(bits - 1).exp2()).round() as i32;
        match bits {
            8 => data.push((integer + 128) as u8),
            32 => data.extend(sample.to_le_bytes()),
            _ => data.extend(&integer.to_le_bytes()[..usize::from(bits / 8)]),
        }
    }
    let code = if bits == 32 { FLOAT } else { PCM };
    riff(&[chunk(b"fmt ", &format(code, rate, channels, bits)), chunk(b"data", &data)])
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
fn each_encoding_is_read_exactly_among_chunks_of_odd_length() {
    let folder = Folder::new();
    folder.write_identity("model", &[("x", &floats(&[3]))]);
    let plain = |code, bits| format(code, 16_000, 1, bits);
    let integers =
        |width: usize| [1 << 30, -1 << 29, 1i32 << 24].map(|it| it.to_le_bytes()[4 - width..].to_vec()).concat();
    let linear = [0.5, -0.25, 1.0 / 128.0];
    let doubles = linear.map(|sample| f64::from(sample).to_le_bytes()).concat();
    // From the tables of G.711.
    let (a_law, a_law_samples) = (vec![0xaa, 0x2a, 0xd5], [32_256.0, -32_256.0, 8.0].map(|it| it / 32_768.0));
    let (mu_law, mu_law_samples) = (vec![0x80, 0x00, 0xfe], [32_124.0, -32_124.0, 8.0].map(|it| it / 32_768.0));
    for (name, format, data, expected) in [
        ("32 bits", plain(PCM, 32), integers(4), linear),
        ("12 bits", plain(PCM, 12), integers(2), linear),
        ("24 bits in 32", extensible(PCM, 32, 24), integers(4), linear),
        ("20 bits in 24", extensible(PCM, 24, 20), integers(3), linear),
        ("no count of valid bits", extensible(PCM, 16, 0), integers(2), linear),
        ("extensible 8 bits", extensible(PCM, 8, 8), vec![192, 96, 129], linear),
        ("float64", plain(FLOAT, 64), doubles.clone(), linear),
        ("extensible float64", extensible(FLOAT, 64, 64), doubles, linear),
        ("A-law", plain(A_LAW, 8), a_law.clone(), a_law_samples),
        ("extensible A-law", extensible(A_LAW, 8, 8), a_law, a_law_samples),
        ("µ-law", plain(MU_LAW, 8), mu_law.clone(), mu_law_samples),
        ("extensible µ-law", extensible(MU_LAW, 8, 8), mu_law, mu_law_samples),
    ] {
        let note = chunk(b"LIST", b"data\xff\xff\xff\xff.");
        let file = riff(&[note.clone(), chunk(b"fmt ", &format), chunk(b"JUNK", b"odd"), chunk(b"data", &data), note]);
        assert_eq!(values(&folder.write("in.wav", file).json("run model --input in.wav")), expected, "{name}");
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
        (&whole[..90], "model", "cut off after 46 of 200 bytes"),
        (&whole[..30], "model", "cannot be decoded"),
        (&riff(&[chunk(b"fmt ", &format(ADPCM, 16_000, 1, 4)), chunk(b"data", &[0; 8])]), "model", "format 0x0002"),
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
