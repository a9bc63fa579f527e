//! Inputs that are `.npy` files or lists of numbers.

use serde_json::json;
use ulna::{DataType, Encoding, TensorInfo};

use crate::{Folder, npy, parts, recorded, zipped};

/// An input of two rows of two.
fn square(encoding: impl Into<Encoding>) -> TensorInfo {
    TensorInfo::new([1, 2, 2], encoding).unwrap()
}

fn array<T: Copy, const SIZE: usize>(element: &str, values: [T; 4], bytes: fn(T) -> [u8; SIZE]) -> Vec<u8> {
    npy(element, "False", "1, 2, 2", values.map(bytes).as_flattened())
}

/// What an input holds once it has read a file, or the message that refuses the file.
fn read(info: &TensorInfo, file: impl AsRef<[u8]>, options: &str) -> String {
    let folder = Folder::new();
    folder.write_identity("model", &[("x", info)]).write("file", file);
    match folder.ulna(format!("run model --json --input file {options}").trim_end()) {
        (0, stdout, _) => {
            serde_json::from_str::<serde_json::Value>(&stdout).unwrap()["outputs"][0]["values"].to_string()
        }
        (status, _, stderr) => format!("{status}: {}", stderr.trim_end()),
    }
}

#[test]
fn arrays_of_any_layout_and_type_give_the_same_numbers() {
    let bytes = [1u8, 2, 3, 4];
    for (form, file) in [
        ("float64", array("<f8", [1.0, 2.0, 3.0, 4.0], f64::to_le_bytes)),
        ("big-endian float32", array(">f4", [1.0, 2.0, 3.0, 4.0], f32::to_be_bytes)),
        ("big-endian int64", array(">i8", [1, 2, 3, 4], i64::to_be_bytes)),
        ("Fortran order", npy("<i2", "True", "1, 2, 2", &[1, 0, 3, 0, 2, 0, 4, 0])),
        ("Fortran order without the batch", npy("|u1", "True", "2, 2", &[1, 3, 2, 4])),
        ("the machine's byte order", array("=f4", [1.0, 2.0, 3.0, 4.0], f32::to_le_bytes)),
        ("from Python 2", npy("|u1", "False", "2L, 2L", &bytes)),
        ("alone in an archive", zipped(&[("any.npy", &npy("|u1", "False", "2, 2", &bytes))])),
        ("a further axis", npy("|u1", "False", "1, 2, 2, 1", &bytes)),
    ] {
        assert_eq!(read(&square(DataType::F32), &file, ""), "[1.0,2.0,3.0,4.0]", "{form}");
        assert_eq!(read(&square(DataType::I32), &file, ""), "[1,2,3,4]", "{form}");
    }
}

#[test]
fn float64_keeps_its_digits() {
    let (info, folder) = (square(DataType::F64), Folder::new());
    assert_eq!(read(&info, b"1700000001 1e300 0.1 0", ""), "[1700000001.0,1e+300,0.1,0.0]");
    folder.write_identity("model", &[("x", &info)]).write("x", "1700000001 1e300 0.1 0");
    let (_, stdout, _) = folder.ulna("run model --input x");
    assert!(stdout.contains("1700000001.0 1e300 0.1 0.0"), "{stdout}");
}

#[test]
fn lists_are_read_as_people_and_programs_write_them() {
    let utf16: Vec<_> = "\u{feff}0.5\t-1\r\n2\t30\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        &b"0.5 -1 2 30"[..],
        b"\xef\xbb\xbf0.5,-1\r\n2,30\r\n\r\n",
        b"0.5;-1\r2:30\r",
        b"# saved by NumPy\n5.0e-01\n-1.0e+00\n2.0e+00\n3.0e+01\n",
        b"[[.5, -1], [+2, \"30\"]]",
        &utf16,
    ] {
        assert_eq!(read(&square(DataType::F32), file, ""), "[0.5,-1.0,2.0,30.0]", "{}", file.escape_ascii());
    }
}

#[test]
fn conversions_lose_nothing_unasked() {
    let float = square(DataType::F32);
    let int32 = square(DataType::I32);
    let bool = square(DataType::Bool);
    let quantized = square(Encoding::quantized(DataType::I8, 0.5, 10));
    let floats = |values| array("<f8", values, f64::to_le_bytes);
    let text = |text: &str| text.as_bytes().to_vec();
    let table = [
        ("floats are quantized", &quantized, floats([0.0, 1.1, -69.0, 59.0]), ""),
        ("past the range", &quantized, floats([0.0, 1.0, 60.0, 0.0]), ""),
        ("past the range", &quantized, floats([0.0, 1.0, 60.0, -1e9]), "--saturate"),
        ("not a number", &quantized, floats([f64::NAN; 4]), "--saturate"),
        ("integers are stored", &quantized, text("0 1 -128 127"), ""),
        ("integers are stored", &quantized, text("0 1 2 128"), ""),
        ("integers as dequantized values", &quantized, text("0 1 2 3"), "--numbers real"),
        ("floats as stored", &quantized, text("0.0 1.0 2.0 1e2"), "--numbers stored"),
        ("uint8 for int8", &quantized, npy("|u1", "False", "2, 2", &[0, 1, 2, 3]), ""),
        ("uint8 for int8", &quantized, npy("|u1", "False", "2, 2", &[0, 1, 2, 3]), "--numbers real"),
        ("float64 overflows", &float, floats([0.0, 1e39, 0.0, 0.0]), ""),
        ("float16 overflows", &square(DataType::F16), floats([0.0, 7e4, 0.0, 0.0]), ""),
        ("an integer is too long", &float, array("<i8", [0, 0, 0, 16_777_217], i64::to_le_bytes), ""),
        ("int64 overflows", &int32, array("<i8", [-1, 1 << 31, 0, 0], i64::to_le_bytes), ""),
        ("int64 stays exact", &square(DataType::I64), text("9007199254740993 -1 0 0"), ""),
        ("a fraction", &int32, floats([1.0, 2.5, 0.0, 0.0]), ""),
        ("truth values", &bool, text("true False 1 0"), ""),
        ("truth values", &bool, text("0 1 2 3"), ""),
        ("complex for float", &float, npy("<c8", "False", "2, 2", &[0; 32]), ""),
        ("strings", &float, npy("<U1", "False", "2, 2", &[0; 16]), ""),
        ("decimal commas", &float, text("0,5;1,5;2,5;3,5"), ""),
        ("a heading", &float, text("\nleft,right\n1,2\n3,4"), ""),
        ("a spreadsheet's error", &float, text("1\n2\n#N/A\n3\n4"), ""),
        ("an empty cell", &float, text("1,,3,4"), ""),
    ];
    let lines = table.map(|(case, info, file, options)| {
        format!("{}\n    {}", format!("{case} {options}").trim_end(), read(info, file, options))
    });
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn inputs_go_by_name_or_in_order() {
    let folder = Folder::new();
    let number = TensorInfo::new([], DataType::I32).unwrap();
    folder.write_identity("model", &[("a", &number), ("a=b", &number), ("c", &number)]);
    folder.write("one", "1").write("two", "2").write("x=3", "3");
    for inputs in ["one two x=3", "c=x=3 a=b=two a=one", "one a=b=two x=3"] {
        let report = folder.json(&format!("run model --input {}", inputs.replace(' ', " --input ")));
        assert_eq!([0, 1, 2].map(|at| report["outputs"][at]["values"].clone()), [1, 2, 3].map(|it| json!([it])));
    }
    assert!(folder.refusal("run model --input d=one").contains(r#"there is no input "d""#));
    assert!(folder.refusal("run model --input c=one --input c=two").contains(r#"twice for "c""#));
}

#[test]
fn an_archive_or_a_folder_holds_the_arrays_of_several_inputs() {
    let (folder, number) = (Folder::new(), TensorInfo::new([], DataType::U8).unwrap());
    let [one, two] = [1, 2].map(|value| npy("|u1", "False", "", &[value]));
    folder.write_identity("model", &[("a", &number), ("b", &number)]).write_identity("single", &[("a", &number)]);
    folder
        .write("named.npz", zipped(&[("b.npy", &two), ("a.npy", &one)]))
        .write("listed.npz", zipped(&[("arr_0.npy", &one), ("arr_1.npy", &two)]));
    for inputs in ["named.npz --output-dir saved", "listed.npz", "saved", "b=named.npz --input saved/0.npy"] {
        assert_eq!(
            folder.stdout(&format!("run model --input {inputs}")),
            "a: uint8[]\n  1\nb: uint8[]\n  2\n",
            "{inputs}"
        );
    }
    assert_eq!(
        folder.stdout("run single --input saved"),
        "== saved/0.npy\na: uint8[]\n  1\n== saved/1.npy\na: uint8[]\n  2\n"
    );
    std::fs::create_dir(folder.path("runs")).unwrap();
    folder.write("runs/a.npz", folder.read("named.npz")).write("runs/b.npz", folder.read("listed.npz"));
    assert_eq!(folder.stdout("run model --input runs").matches("b: uint8").count(), 2);
    let message =
        folder.write("other.npz", zipped(&[("a.npy", &one), ("c.npy", &two)])).refusal("run model --input other.npz");
    assert!(message.contains(r#"no array for input "b", only ["a", "c"]"#), "{message}");
    assert!(
        folder
            .write("cut.npz", &folder.read("named.npz")[..60])
            .refusal("run model --input cut.npz")
            .contains("is damaged")
    );
}

#[test]
fn a_shape_for_one_of_several_inputs_names_the_others() {
    let (folder, tokens) = (Folder::new(), TensorInfo::new([1, 4], DataType::I32).unwrap());
    folder.write_identity(
        "model",
        &[("ids", &tokens), ("mask", &tokens), ("rate", &TensorInfo::new([], DataType::I32).unwrap())],
    );
    let (status, _, stderr) = folder.ulna("bench model --runs 1 --shape 1,4");
    assert_eq!(
        (status, &*stderr),
        (0, "warning: --shape is given once for each input, and \"mask\" is still int32[1,4]\n")
    );
    folder.stdout("bench model --runs 1 --shape 1,4 --shape 1,4");
}

#[test]
fn outputs_are_saved_as_numpy_saves_them() {
    for case in ["open_batch/float32", "open_batch/int8", "RANK/float32", "CAST/float16", "CAST/bool"] {
        let folder = Folder::new();
        let input = recorded(&format!("{case}/0/in0.npy"));
        let (element, shape, data) = parts(&input);
        let size = element.trim_matches('\'')[2..].parse().unwrap();
        let swapped: Vec<_> = data.chunks(size).flat_map(|number| number.iter().rev().copied()).collect();
        let shape: String = shape.iter().map(|dim| format!("{dim},")).collect();
        let big_endian = npy(&element.trim_matches('\'').replace('<', ">"), "False", &shape, &swapped);
        for input in [&input, &big_endian] {
            folder.write("model", recorded(&format!("{case}/model.tflite"))).write("in.npy", input);
            folder.stdout("run model --input in.npy --output-dir .");
            let saved = folder.read("0.npy");
            assert_eq!(parts(&saved), parts(&recorded(&format!("{case}/0/out0.npy"))), "{case}");
        }
    }
}

#[test]
fn an_array_must_have_the_shape_that_was_asked_for() {
    let folder = Folder::new();
    folder.write("model", recorded("open_batch/float32/model.tflite"));
    folder.write("in.npy", recorded("open_batch/float32/0/in0.npy"));
    assert!(folder.stdout("run model --input in.npy --shape 3x2x4").contains("float32[3,8]"));
    folder.write("one.npy", npy("<f4", "False", "2, 4", &[0; 32]));
    assert!(folder.stdout("run model --input one.npy").contains("float32[1,8]"));
    assert!(folder.stdout("bench model --shape 5,2,4").contains("median"));
    for (arguments, message) in [
        ("run model --input in.npy --shape 5,2,4", "must be float32[5,2,4], but the file holds float32[3,2,4]"),
        ("bench model --shape 4000000000,2,4", "past the limit"),
    ] {
        let (status, _, stderr) = folder.ulna(arguments);
        assert!(status == 1 && stderr.contains(message), "{stderr}");
    }
}
