//! A model does not depend on its files once it is loaded, and files that are no models are named.
#![cfg(feature = "onnx")]

mod onnx_writer;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ulna::{Loader, Model};

use crate::onnx_writer::{external_weights, inline_weights, squeezed_dense};

/// Enough weights for a file that is copied to the disk, and not read to the heap.
const WIDTH: usize = 520;

fn weights(value: f32) -> Vec<u8> {
    value.to_le_bytes().repeat(WIDTH * WIDTH)
}

/// Writes an ONNX model whose weights are all `value`, in `model.data`.
fn write_external(folder: &Path, value: f32) -> Result<PathBuf> {
    fs::write(folder.join("model.data"), weights(value))?;
    fs::write(folder.join("model"), squeezed_dense(WIDTH, &external_weights(WIDTH, "model.data")))?;
    Ok(folder.join("model"))
}

/// One model of each format, in a folder of its own, with input shapes that it takes.
fn models(root: &Path) -> Result<Vec<(PathBuf, Vec<Vec<usize>>)>> {
    let [tflite, inline, external, saved] = ["tflite", "inline", "external", "saved"].map(|name| root.join(name));
    [&tflite, &inline, &external, &saved].into_iter().try_for_each(fs::create_dir)?;
    let padded = [include_bytes!("../../cli/sample/digits.tflite"), &weights(0.0)[..]].concat();
    fs::write(tflite.join("model"), padded)?;
    let onnx = squeezed_dense(WIDTH, &inline_weights(WIDTH, &weights(1.0)));
    fs::write(inline.join("model"), &onnx)?;
    write_external(&external, 1.0)?;
    ulna::save(&Loader::new().parse(onnx)?, saved.join("model"))?;
    let (images, batches) = (vec![vec![1, 28, 28, 1], vec![1, 29, 29, 1]], vec![vec![1, WIDTH], vec![2, WIDTH]]);
    Ok(vec![(tflite, images), (inline, batches.clone()), (external, batches), (saved, vec![vec![1, WIDTH]])])
}

fn answer(model: &Model, shape: &[usize]) -> Result<Vec<f32>> {
    let mut session = model.session()?;
    session.resize_input(0, shape)?;
    session.input_mut(0)?.set_f32(&vec![1.0; shape.iter().product()])?;
    session.run()?;
    Ok(session.output(0)?.to_f32())
}

fn overwrite(path: &Path) -> std::io::Result<()> {
    let other = vec![0x40; path.metadata()?.len() as usize];
    fs::File::options().write(true).open(path)?.write_all(&other)
}

fn truncate(path: &Path) -> std::io::Result<()> {
    fs::write(path, "")
}

fn delete(path: &Path) -> std::io::Result<()> {
    fs::remove_file(path)
}

#[test]
fn nothing_that_happens_to_a_file_changes_an_answer_at_any_shape() -> Result<()> {
    for loader in [Loader::new(), Loader::new().backends(["cpu-ref"]), Loader::new().mmap(false)] {
        for change in [overwrite, truncate, delete] {
            let root = tempfile::tempdir()?;
            for (folder, shapes) in models(root.path())? {
                let answers =
                    |model: &Model| -> Result<Vec<_>> { shapes.iter().map(|shape| answer(model, shape)).collect() };
                let expected = answers(&loader.load(folder.join("model"))?)?;
                let model = loader.load(folder.join("model"))?;
                for file in fs::read_dir(&folder)? {
                    change(&file?.path())?;
                }
                assert!(answers(&model)? == expected, "{folder:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_loader_that_is_used_again_finds_new_external_data() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let loader = Loader::new().path(folder.path().join("model"));
    for value in [1.0, 2.0] {
        let model = loader.load_bytes(fs::read(write_external(folder.path(), value)?)?)?;
        assert_eq!(answer(&model, &[1, WIDTH])?[0], value * WIDTH as f32);
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_file_that_is_asked_to_be_mapped_is_not_copied() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let model = Loader::new().backends(["cpu-ref"]).mmap(true).load(write_external(folder.path(), 0.0)?)?;
    overwrite(&folder.path().join("model.data"))?;
    assert_ne!(answer(&model, &[1, WIDTH])?[0], 0.0);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn external_data_that_is_past_the_limit_is_refused_before_it_is_read() -> Result<()> {
    const COUNTS: &str = "/proc/thread-self/io";
    if !Path::new(COUNTS).exists() {
        // The test harness would hide `eprintln!`.
        return Ok(std::io::stderr().write_all(b"skipped: this system does not count the bytes that are read\n")?);
    }
    let bytes_read = || -> Result<usize> {
        let counts = fs::read_to_string(COUNTS)?;
        Ok(counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse()?)
    };
    let folder = tempfile::tempdir()?;
    let path = write_external(folder.path(), 0.1)?;
    let mut limits = ulna::Limits::default();
    limits.memory_bytes = 1 << 20;
    let before = bytes_read()?;
    assert_eq!(Loader::new().limits(limits).load(path).unwrap_err().limit(), Some(ulna::Limit::MemoryBytes));
    assert!(bytes_read()? - before < weights(0.1).len() / 2);
    Ok(())
}

/// No other test of this program has a relative path.
#[test]
fn a_relative_path_keeps_its_meaning_when_the_process_changes_its_folder() -> Result<()> {
    let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let bytes = fs::read(write_external(first.path(), 1.0)?)?;
    write_external(second.path(), 2.0)?;
    let original = std::env::current_dir()?;
    std::env::set_current_dir(&first)?;
    let (model, loader) = (ulna::load("model")?, Loader::new().path("model"));
    std::env::set_current_dir(&second)?;
    let answers = [answer(&model, &[2, WIDTH])?[0], answer(&loader.load_bytes(bytes)?, &[2, WIDTH])?[0]];
    std::env::set_current_dir(original)?;
    assert_eq!(answers, [WIDTH as f32; 2]);
    Ok(())
}

#[test]
fn what_is_often_taken_for_a_model_is_called_what_it_is() -> Result<()> {
    let files: [(&[u8], _); 5] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "a Git LFS pointer"),
        (b"\n\n\n<!DOCTYPE html>\n<html lang=\"en\">", "an HTML page"),
        (b"\xef\xbb\xbf<!-- moved -->\r\n<HTML>", "an HTML page"),
        (b"\x14\0\0\0ORTM\0\0\0\0", "an .ort file"),
        // It begins as an ONNX file does.
        (b"\x08\0\0\0ORTM\0\0\0\0", "an .ort file"),
    ];
    let folder = tempfile::tempdir()?;
    let path = write_external(folder.path(), 1.0)?;
    for (contents, kind) in files {
        fs::write(folder.path().join("model.data"), contents)?;
        let messages = [
            Loader::new().load_bytes(contents).unwrap_err().to_string(),
            ulna::onnx::parse(contents, &Default::default()).unwrap_err().to_string(),
            ulna::load(&path).unwrap_err().to_string(),
        ];
        assert!(messages.iter().all(|message| message.contains(kind)), "{messages:#?}");
    }
    Ok(())
}
