//! Objects, keypoints and masks: as text, as JSON and as drawings.

use std::fs;

use image::{Rgb, RgbImage};
use serde_json::json;
use ulna::layers::{DetectionPostProcess, Reduce, ReduceOperation};
use ulna::{Graph, Tensor};

use crate::{Folder, floats, zipped};

const GREY: Rgb<u8> = Rgb([100; 3]);
const IMAGE: &[usize] = &[1, 32, 32, 3];

fn folder() -> Folder {
    let folder = Folder::new();
    RgbImage::from_pixel(200, 100, GREY).save(folder.path("photo.png")).unwrap();
    folder
}

fn constant(graph: &mut Graph, shape: &[usize], values: &[f32]) -> ulna::ValueId {
    graph.constant(Tensor::from_values(shape, values).unwrap())
}

/// Whether a drawing has changed some pixels.
fn painted<const N: usize>(folder: &Folder, name: &str, pixels: [(u32, u32); N]) -> [bool; N] {
    let drawing = image::open(folder.path(name)).unwrap().into_rgb8();
    assert_eq!(drawing.dimensions(), (200, 100));
    pixels.map(|at| drawing[at] != GREY)
}

/// Finds class 1 with 0.66 and class 0 with 0.3. Its outputs are in the order of TensorFlow 2's converter.
fn write_ssd(folder: &Folder) {
    folder.write_model("ssd", floats(IMAGE), |graph, _| {
        let anchors = constant(graph, &[2, 4], &[0.7, 0.5, 0.4, 0.5, 0.1, 0.1, 0.2, 0.2]);
        let (offsets, scores) =
            (constant(graph, &[1, 2, 4], &[0.0; 8]), constant(graph, &[1, 2, 2], &[0.0, 0.66, 0.3, 0.0]));
        let results = graph.add_node("", DetectionPostProcess::new(2, 10), &[offsets, scores, anchors], &[]).unwrap();
        [2, 0, 3, 1].map(|result| results[result]).into()
    });
}

#[test]
fn an_ssd_detector_names_and_draws_what_it_finds() {
    let folder = folder();
    write_ssd(&folder);
    assert_eq!(folder.stdout("run ssd --input photo.png"), "class 1 0.66  x 50 to 150, y 50 to 90\n");
    assert!(folder.write("none", "\n").refusal("run ssd --input photo.png --labels none").contains("holds no labels"));
    assert!(folder.stdout("run ssd --input photo.png --min-score 0.9").starts_with("no object"));
    let lines =
        folder.write("names", "???\nant\ncat\n").stdout("run ssd --input photo.png --labels names --min-score 0.2");
    assert_eq!(lines, "cat 0.66  x 50 to 150, y 50 to 90\nant 0.30  x 0 to 40, y 0 to 20\n");

    folder.write("labelled", [folder.read("ssd"), zipped(&[("names.txt", b"ant\n\x1b[2Jcat")])].concat());
    assert!(folder.stdout("run labelled --input photo.png").starts_with("\\u{1b}[2Jcat 0.66"));
    let found = &folder.json("run labelled --input photo.png --draw out.png")["detections"][0];
    assert_eq!((&found["class"], found["box"][2].as_f64().map(f64::round)), (&json!(1), Some(150.0)));
    // The right side, the label above the box, the inside, and a corner of the image.
    assert_eq!(painted(&folder, "out.png", [(150, 70), (100, 40), (100, 70), (199, 0)]), [true, true, false, false]);
    assert!(folder.stdout("inspect labelled").contains("output 0    scores\noutput 1    boxes\n"));
}

#[test]
fn a_folder_of_images_gets_a_folder_of_drawings() {
    let folder = folder();
    write_ssd(&folder);
    fs::create_dir(folder.path("all")).unwrap();
    folder.write("all/a.png", folder.read("photo.png")).stdout("run ssd --input all --draw drawn");
    assert_eq!(painted(&folder, "drawn/a.png", [(150, 70)]), [true]);
    assert!(folder.refusal("run ssd --input all --draw ./all").contains("would overwrite"));
    assert!(folder.refusal("run ssd --input photo.png --draw out.txt").contains("must end in .png"));
}

#[test]
fn a_yolo_detector_is_fed_from_0_to_1_and_its_boxes_are_suppressed() {
    // Of 21 cells, two find the same object.
    let mut candidates = [[0.0; 21]; 6];
    for (field, values) in [[16.0, 16.5], [16.0; 2], [16.0; 2], [16.0; 2], [0.0; 2], [0.8, 0.7]].iter().enumerate() {
        candidates[field][..2].copy_from_slice(values);
    }
    let folder = folder();
    folder.write_model("yolo", floats(IMAGE), |graph, image| {
        let greatest = graph.add(Reduce::new(ReduceOperation::Max), &[image]).unwrap();
        vec![constant(graph, &[1, 6, 21], candidates.as_flattened()), greatest]
    });
    folder.write("names", "ant\ncat");
    assert_eq!(folder.stdout("run yolo --input photo.png --labels names"), "cat 0.80  x 50 to 150, y 25 to 75\n");
    assert!(
        folder
            .write("more", "ant\nbee\ncat")
            .refusal("run yolo --input photo.png --labels more")
            .contains("expected 2 labels")
    );
    assert_eq!(folder.json("inspect yolo --gmac-per-s 1 --gb-per-s 1")["metadata"]["inputs"][0]["std"], json!([255.0]));
    let fed = folder.json("run yolo --input photo.png")["outputs"][1]["values"][0].as_f64().unwrap();
    assert!((fed - 100.0 / 255.0).abs() < 1e-6, "{fed}");
}

#[test]
fn landmarks_are_points_and_not_classes() {
    let folder = folder();
    folder.write_model("hand", floats(IMAGE), |graph, _| {
        let [pixels, metres] =
            [[8.0, 24.0, 0.0], [0.01, -0.02, 0.0]].map(|point| constant(graph, &[1, 15], &point.repeat(5)));
        vec![pixels, constant(graph, &[1, 1], &[0.9]), metres]
    });
    assert!(folder.stdout("run hand --input photo.png --draw out.png").contains("5 keypoints: (50, 75) "));
    assert_eq!(painted(&folder, "out.png", [(50, 75), (150, 25)]), [true, false]);
    let report = folder.json("run hand --input photo.png");
    assert!(report["outputs"].as_array().unwrap().iter().all(|output| output.get("classes").is_none()), "{report}");
    assert_eq!(report["keypoints"][4], json!({ "x": 50.0, "y": 75.0, "score": null }));
}

#[test]
fn a_mask_is_drawn_and_its_classes_are_named() {
    let scores: Vec<_> = (0..256).flat_map(|at| if at % 16 < 4 { [0.0, 1.0] } else { [1.0, 0.0] }).collect();
    let folder = folder();
    folder.write_model("segmenter", floats(IMAGE), |graph, _| vec![constant(graph, &[1, 16, 16, 2], &scores)]);
    let text =
        folder.write("names", "wall\ncat").stdout("run segmenter --input photo.png --labels names --draw out.bmp");
    assert!(text.ends_with("75.0%  wall\n     25.0%  cat\n"), "{text}");
    assert_eq!(painted(&folder, "out.bmp", [(49, 99), (50, 0)]), [true, false]);

    folder.write_model("other", floats(IMAGE), |graph, _| vec![constant(graph, &[2, 2], &[0.0; 4])]);
    assert!(folder.refusal("run other --input photo.png --draw none.png").contains("--draw needs outputs of"));
    assert!(!folder.path("none.png").exists());
}
