use std::sync::Arc;

use ulna_conformance::Suite;
use ulna_core::DataType::{Bool, F32, I8};
use ulna_core::layers::{Activation, ActivationFunction, If, StandIn};
use ulna_core::{Buffer, Encoding, Graph, Layer, Limits, Network, Tensor, TensorInfo};

use super::{info, read, version1};
use crate::{read_file, save, to_bytes};

fn constants(graph: &Graph) -> impl Iterator<Item = &Tensor> {
    graph.values().filter_map(|value| graph.constant_value(value))
}

/// Adds what the conformance cases lack: states, branches, stand-ins, and values that nothing reads.
fn embellish(mut graph: Graph, earlier: &[Arc<Graph>], random: &mut fastrand::Rng) -> Graph {
    for _ in 0..random.usize(0..4) {
        let name: String = (0..random.usize(0..6)).map(|_| random.char(..)).collect();
        let value = random.choice(graph.values()).unwrap();
        let like = graph.info(value).clone();
        match (random.usize(0..4), random.choice(earlier)) {
            (0, Some(branch)) => {
                let mut operands = vec![graph.input(&name, info(&[], Bool))];
                let inputs = branch.inputs().iter().map(|input| branch.info(input.value).clone());
                operands.extend(inputs.map(|info| graph.input("", info)));
                graph.add_node(name, If::new(branch.clone(), Arc::new((**branch).clone())), &operands, &[]).unwrap();
            }
            (1, _) => {
                let state = graph.state(format!("{name}{}", random.u64(..)), Tensor::zeros(like).unwrap()).unwrap();
                graph.update_state(state, value).unwrap();
            }
            (2, _) => {
                let layer = StandIn::new(name.clone(), vec![like; random.usize(0..3)]).options(name.clone().into());
                graph.add_node(&name, layer, &[value], &[]).unwrap();
            }
            _ => _ = graph.constant(Tensor::zeros(like).unwrap()),
        }
    }
    graph
}

#[test]
fn random_networks_come_back_equal() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut earlier = Vec::new();
    let mut unseen = Layer::KINDS.to_vec();
    for case in Suite::new().only("#01").cases().filter(|case| !case.kind.starts_with("graph:large")) {
        let graph = embellish(case.graph, &earlier, &mut random);
        unseen.retain(|kind| graph.nodes().all(|node| node.layer().kind() != *kind));
        let mut network = Network::new(&case.name, graph.clone());
        if let Some(other) = random.choice(&earlier)
            && random.bool()
        {
            network.add_signature("", Graph::clone(other)).unwrap();
        }
        let bytes = to_bytes(&network).unwrap();
        let loaded = read(bytes.clone()).unwrap();
        assert_eq!(loaded, network, "{}", case.name);
        assert!(to_bytes(&loaded).unwrap() == bytes, "{}", case.name);
        if graph.states().is_empty() && graph.nodes().all(|node| node.layer().subgraphs().count() == 0) {
            earlier.push(Arc::new(graph));
        }
    }
    let of_objects = ["Lookup", "SplitToSequence", "ConcatFromSequence", "ItemShapes", "ZipMap", "UnzipMap"];
    assert_eq!(unseen, [&["While", "ReadSizes", "AssumeSizes"][..], &of_objects].concat());
    assert!(read(to_bytes(&version1::network()).unwrap()).unwrap() == version1::network());
}

#[test]
fn floats_keep_their_bits() {
    for bits in [(-0.0f32).to_bits(), 1, 0x7fc0_1234] {
        let mut graph = Graph::new();
        let x = graph.input("x", info(&[1], F32));
        graph.add(Activation::new(ActivationFunction::Linear).b(f32::from_bits(bits)), &[x]).unwrap();
        let loaded = read(to_bytes(&graph.into()).unwrap()).unwrap();
        assert!(matches!(loaded.graph().node(0).layer(), Layer::Activation(layer) if layer.b.to_bits() == bits));
    }
}

#[test]
fn weights_stay_in_the_file_aligned_and_once() {
    let mut graph = Graph::new();
    let table = Tensor::from_values([1001], &[7i8; 1001]).unwrap();
    graph.constant(table.clone());
    graph.constant(Tensor::from_values([3], &[1.0f32, 2.0, 3.0]).unwrap());
    graph.constant(table.reinterpret(TensorInfo::new([7, 143], Encoding::quantized(I8, 0.5, 1)).unwrap()).unwrap());
    let network = Network::from(graph);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.ulna");
    save(&network, &path).unwrap();

    let file = Buffer::map(&path).unwrap();
    let loaded = read(file.clone()).unwrap();
    let starts: Vec<_> = constants(loaded.graph()).map(|tensor| tensor.bytes().as_ptr()).collect();
    assert!(starts.iter().all(|start| file.as_ptr_range().contains(start) && start.addr() % 64 == 0));
    assert_eq!(starts[0], starts[2]);

    let shifted = Buffer::from([&[0][..], &file, b"padding"].concat());
    assert_eq!(read(shifted.slice(1..shifted.len()).unwrap()).unwrap(), network);
}

#[cfg(unix)]
#[test]
fn saving_replaces_a_file_in_use_and_follows_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let [path, link, plain] = ["model.ulna", "link.ulna", "plain"].map(|name| folder.path().join(name));
    let (old, new) = (version1::network(), Network::from(Graph::new()));
    save(&old, &path).unwrap();
    let in_use = read_file(&path, &Limits::default()).unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    save(&new, &link).unwrap();
    assert!(in_use == old && link.is_symlink());
    assert_eq!(read_file(&path, &Limits::default()).unwrap(), new);

    assert!(save(&new, folder.path()).unwrap_err().to_string().ends_with("it is not a regular file"));
    assert!(matches!(save(&new, folder.path().join("missing/model.ulna")), Err(crate::Error::Write { .. })));
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    std::fs::write(&plain, "").unwrap();
    assert_eq!(path.metadata().unwrap().permissions(), plain.metadata().unwrap().permissions());
}
