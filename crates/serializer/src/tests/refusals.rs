use std::sync::Arc;

use flatbuffers::{FlatBufferBuilder, WIPOffset};
use ulna_core::DataType::{Bool, F32};
use ulna_core::layers::{Fill, If};
use ulna_core::{Buffer, Graph, Limits, Tensor};

use super::version1::FILE;
use super::{info, read};
use crate::container::{Contents, Data};
use crate::schema::{self, Content};
use crate::stored::{Record, Value, restore_layer};
use crate::{Error, to_bytes};

/// A graph whose two branches are the same graph, and so on down.
fn nested(depth: usize) -> Vec<u8> {
    let mut graph = Graph::new();
    graph.input("flag", info(&[], Bool));
    for _ in 0..depth {
        let branch = Arc::new(std::mem::take(&mut graph));
        let flag = graph.input("flag", info(&[], Bool));
        graph.add_node("", If::new(branch.clone(), branch), &[flag, flag], &[]).unwrap();
    }
    to_bytes(&graph.into()).unwrap()
}

/// A file of one layer, whose descriptor is a list of the same list twice, and so on down.
fn unfolding(kind: u16, depth: usize) -> Vec<u8> {
    let b = &mut FlatBufferBuilder::new();
    let mut items = Vec::new();
    for _ in 0..=depth {
        let arguments = schema::ListArgs { items: Some(b.create_vector(&items)) };
        let content = Some(schema::List::create(b, &arguments).as_union_value());
        items = vec![schema::Value::create(b, &schema::ValueArgs { content_type: Content::List, content }); 2];
    }
    let name = Some(b.create_string(""));
    let operands = Some(b.create_vector::<u32>(&[]));
    let none = b.create_vector::<u32>(&[]).value();
    let node = schema::NodeArgs { kind, descriptor: Some(items[0]), operands, results: Some(WIPOffset::new(none)) };
    let source = Some(schema::Node::create(b, &node).as_union_value());
    let node =
        schema::Definition::create(b, &schema::DefinitionArgs { name, source_type: schema::Source::Node, source });
    let graph = schema::GraphArgs {
        definitions: Some(b.create_vector(&[node])),
        dimensions: None,
        outputs: Some(WIPOffset::new(none)),
    };
    let graph = Some(schema::Graph::create(b, &graph));
    let signature = schema::Signature::create(b, &schema::SignatureArgs { name, graph });
    let signatures = Some(b.create_vector(&[signature]));
    let root = schema::Network::create(
        b,
        &schema::NetworkArgs { signatures, metadata: None, subgraphs: Some(WIPOffset::new(none)) },
    );
    b.finish_minimal(root);
    let mut bytes = Vec::new();
    Contents { description: b.finished_data().into(), data: Data::default() }.write(&mut bytes).unwrap();
    bytes
}

#[test]
fn each_refusal_names_its_cause() {
    let patched = |bytes: &[u8], at: usize, new: &[u8]| [&bytes[..at], new, &bytes[at + new.len()..]].concat();
    let single = |build: fn(&mut Graph)| {
        let mut graph = Graph::new();
        build(&mut graph);
        to_bytes(&graph.into()).unwrap()
    };
    let huge = single(|graph| _ = graph.add(Fill::new(vec![300_000_000]), &[]).unwrap());
    let constant = single(|graph| _ = graph.constant(Tensor::zeros(info(&[100], F32)).unwrap()));
    let stated_size = huge.windows(4).position(|word| word == 300_000_000u32.to_le_bytes()).unwrap();
    let files = [
        ("empty", Vec::new()),
        ("only the magic", FILE[..4].into()),
        ("cut off", FILE[..1000].into()),
        ("later version", patched(&FILE[..8], 4, &[3])),
        ("version 0", patched(FILE, 4, &[0])),
        ("endless description", patched(FILE, 8, &[255; 8])),
        ("too little data", patched(&constant, 16, &[8, 0])),
        ("other shape", patched(&huge, stated_size, &[1])),
        ("later kind", unfolding(9999, 0)),
        ("no record", unfolding(1, 0)),
        ("unfolding", unfolding(1, 25)),
        ("huge tensor", huge),
        ("deep", nested(100)),
        ("doubling", nested(24)),
    ];
    let mut limits = Limits::default();
    (limits.tensor_bytes, limits.memory_bytes, limits.layers) = (1 << 30, 3 << 30, 250_000);
    let mut lines: Vec<_> =
        files.map(|(case, bytes)| format!("{case}: {}", crate::read(bytes, &limits).unwrap_err())).into();

    (limits.memory_bytes, limits.layers) = (399, 10);
    let shifted = Buffer::from([&[0], &constant[..]].concat()).slice(1..1 + constant.len()).unwrap();
    for (case, bytes) in [("unaligned", shifted), ("many layers", FILE.into())] {
        let refusal = crate::read(bytes, &limits).unwrap_err();
        assert!(matches!(refusal, Error::Resources(_)));
        lines.push(format!("{case}: {refusal}"));
    }

    let function = || (1, Value::Natural(1));
    let descriptors = [
        ("later field", vec![function(), (99, Value::Natural(0))]),
        ("later choice", vec![(1, Value::Natural(99))]),
        ("missing field", vec![]),
        ("repeated field", vec![function(), function()]),
        ("wrong type", vec![function(), (2, Value::Integer(0))]),
        ("out of range", vec![(1, Value::Natural(1 << 40))]),
    ];
    for (case, fields) in descriptors {
        lines.push(format!("{case}: {}", restore_layer(1, Value::Record(Record(fields))).unwrap_err()));
    }
    insta::assert_snapshot!(lines.join("\n").replace(env!("CARGO_PKG_VERSION"), "X.Y.Z"));
}

#[test]
fn a_changed_file_is_refused_or_is_another_valid_network() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for signature in read(FILE).unwrap().signatures() {
        let file = to_bytes(&signature.graph.clone().into()).unwrap();
        for _ in 0..100 {
            assert!(read(file[..random.usize(..file.len())].to_vec()).is_err());
            let mut changed = file.clone();
            for _ in 0..random.usize(1..4) {
                let byte = &mut changed[random.usize(..file.len())];
                *byte = random.choice([0, 255, 128, *byte ^ 1, byte.wrapping_add(4)]).unwrap();
            }
            match read(changed) {
                Ok(network) => _ = read(to_bytes(&network).unwrap()).unwrap(),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 300, "only {refused} were refused");
}
