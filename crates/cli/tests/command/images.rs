use std::fs;
use std::io::Cursor;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, Rgba, RgbaImage};
use serde_json::Value;
use ulna::{DataType, TensorInfo};

use crate::{Folder, SEVEN};

fn seven() -> DynamicImage {
    image::load_from_memory(SEVEN).unwrap()
}

fn encoded(image: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn images_of_every_form_give_the_same_class() {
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
        ("plain.bmp", encoded(&seven().to_rgb8().into(), ImageFormat::Bmp)),
        ("lossless.webp", encoded(&seven().to_rgb8().into(), ImageFormat::WebP)),
        ("sideways.png", sideways),
        ("palette.png", include_bytes!("images/palette.png").into()),
        ("CMYK.JPG", include_bytes!("images/cmyk.jpg").into()),
        ("no-extension", encoded(&seven().thumbnail_exact(90, 40), ImageFormat::Png)),
    ] {
        assert_eq!(folder.write(name, file).classify(&format!("--input {name}")), "seven", "{name}");
    }
}

#[test]
fn an_image_that_is_cut_off_is_refused() {
    let (folder, colour) = (Folder::new(), DynamicImage::from(seven().to_rgb8()));
    let formats = [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::Bmp, ImageFormat::WebP];
    for format in formats {
        let file = encoded(&colour, format);
        for length in [file.len() * 3 / 4, file.len() - 30] {
            let message = folder.write("cut", &file[..length]).refusal("run digits.tflite --input cut");
            assert!(message.contains("the image cannot be decoded"), "{format:?}: {message}");
        }
    }
    let jpeg = encoded(&colour, ImageFormat::Jpeg);
    let closed_early = [&jpeg[..jpeg.len() * 3 / 4], b"\xff\xd9"].concat();
    assert!(folder.write("cut", closed_early).refusal("run digits.tflite --input cut").contains("cut off"));
}

#[test]
fn a_jpeg_may_have_stray_bytes_that_harm_no_pixel() {
    let (folder, jpeg) = (Folder::new(), encoded(&seven(), ImageFormat::Jpeg));
    let (first_header, end) = (4 + usize::from(jpeg[5]), jpeg.len() - 2);
    for at in [first_header, end, jpeg.len()] {
        let file = [&jpeg[..at], &[0; 40], &jpeg[at..]].concat();
        assert_eq!(folder.write("stray.jpg", file).classify("--input stray.jpg"), "seven", "at {at}");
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
fn figures_for_0_to_1_get_a_warning() {
    let folder = Folder::new();
    folder.write_identity("float", &[("x", &TensorInfo::new([1, 8, 8, 1], DataType::F32).unwrap())]);
    for (model, harm) in [("digits.tflite", "clip most of the image"), ("float", "past ±255")] {
        let (status, _, stderr) = folder.ulna(&format!("run {model} --input seven.png --mean 0.485 --std 0.229"));
        assert!(status == 0 && stderr.starts_with("warning: --mean and --std") && stderr.contains(harm), "{stderr}");
    }
    folder.stdout("run float --input seven.png --mean 123.7 --std 58.4");
}

#[test]
fn damaged_metadata_is_only_a_warning() {
    let folder = Folder::new();
    let mut network = ulna::Loader::new().parse(crate::MODEL).unwrap();
    network.set_metadata("TFLITE_METADATA", b"\xff\xff\xff\xffM001");
    ulna::save(&network, folder.path("model")).unwrap();
    let (status, stdout, stderr) = folder.ulna("run model --input seven.png --top 1");
    assert!(status == 0 && stdout.ends_with(" 7\n") && stderr.contains("metadata is damaged"), "{stdout}{stderr}");
}

#[test]
fn sixteen_bits_reach_a_float_input() {
    let fine = ImageBuffer::from_fn(2, 2, |x, y| Luma([30_000 + (2 * y + x) as u16]));
    let folder = Folder::new();
    folder.write_identity("model", &[("x", &TensorInfo::new([1, 2, 2, 1], DataType::F32).unwrap())]);
    let report =
        folder.write("fine.png", encoded(&fine.into(), ImageFormat::Png)).json("run model --input fine.png --mean 0");
    let values = report["outputs"][0]["values"].as_array().unwrap().iter();
    let stored: Vec<_> = values.map(|value| (value.as_f64().unwrap() * 257.0).round()).collect();
    assert_eq!(stored, [30_000.0, 30_001.0, 30_002.0, 30_003.0]);
}

#[test]
fn a_folder_runs_image_by_image() {
    let folder = Folder::new();
    fs::create_dir(folder.path("all")).unwrap();
    assert!(folder.refusal("run digits.tflite --input all").contains("holds no images"));
    folder.write("all/b.PNG", SEVEN).write("all/a.jpeg", encoded(&seven().flipv(), ImageFormat::Jpeg));
    folder.write("all/notes.txt", "no image").write("all/._b.PNG", "no image");

    let lines = folder.stdout("run digits.tflite --input all --output-dir out --json");
    let reports: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(reports.iter().map(|report| &report["picture"]).collect::<Vec<_>>(), ["all/a.jpeg", "all/b.PNG"]);
    assert_eq!(reports[1]["outputs"][0]["classes"][0]["label"], "seven");
    folder.stdout("run digits.tflite --input seven.png --output-dir alone");
    assert_eq!(folder.read("out/b.PNG/0.npy"), folder.read("alone/0.npy"));
    assert_ne!(folder.read("out/a.jpeg/0.npy"), folder.read("alone/0.npy"));

    let (status, stdout, stderr) = folder.write("all/a.jpeg", &SEVEN[..99]).ulna("run digits.tflite --input all");
    assert!(status == 1 && stdout.starts_with("== all/b.PNG\n") && stdout.contains("seven"), "{stdout}");
    assert!(stderr.starts_with("error: 1 of 2 images did not run: all/a.jpeg: the image cannot"), "{stderr}");
}
