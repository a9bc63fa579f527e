//! The masks that exporters compute become causal attention with rows of biases, and near misses keep their answers.

use ulna_conformance::Tolerance;
use ulna_core::layers::BinaryOperation::{Add, Mul, Sub};
use ulna_core::layers::ComparisonOperation::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual};
use ulna_core::layers::*;
use ulna_core::{Graph, Layer, Size, Tensor, ValueId};
use ulna_runtime::{Options, optimize};

use crate::{binary, compile_with, session, sized};

/// Attention over a cache, in the making. Its inputs are the queries, the cached keys, and a 0 or a 1 for each key.
struct Decoder {
    graph: Graph,
    queries: Size,
    past: Size,
    keys: Size,
    inputs: [ValueId; 3],
}

impl Decoder {
    fn new() -> Self {
        let mut graph = Graph::new();
        let [queries, past, given] = ["queries", "past", "given"].map(|name| graph.dimension(name, 2));
        let keys = graph.size(queries + past).unwrap();
        let new = graph.input("new", sized(&[2.into(), 1.into(), queries, 4.into()]));
        let cache = graph.input("cache", sized(&[2.into(), 1.into(), past, 4.into()]));
        let padding = graph.input("padding", sized(&[2.into(), 1.into(), 1.into(), given]));
        let padding = graph.add(Reshape::sized(vec![2.into(), 1.into(), 1.into(), keys]), &[padding]).unwrap();
        Self { graph, queries, past, keys, inputs: [new, cache, padding] }
    }

    fn add(&mut self, layer: impl Into<Layer>, operands: &[ValueId]) -> ValueId {
        self.graph.add(layer, operands).unwrap()
    }

    fn integer(&mut self, number: impl Into<Size>) -> ValueId {
        self.add(WriteSizes::sized(vec![], vec![number.into()]), &[])
    }

    fn float(&mut self, number: f32) -> ValueId {
        self.graph.constant(Tensor::from_values([], &[number]).unwrap())
    }

    /// As a parser writes a range of dynamic length.
    fn range(&mut self, start: impl Into<Size>, count: Size) -> ValueId {
        let (start, one) = (self.integer(start), self.integer(1));
        let steps = self.add(BroadcastTo::sized(vec![count]), &[one]);
        let offsets = self.add(CumulativeSum::new(0).exclusive(true), &[steps]);
        binary(&mut self.graph, Add, offsets, start)
    }

    /// Compares the position of each of some keys with that of each query, of which the first lies at `start`.
    fn compare(&mut self, operation: ComparisonOperation, keys: Size, start: impl Into<Size>) -> ValueId {
        let (of_keys, of_queries) = (self.range(0, keys), self.range(start, self.queries));
        let column = self.add(Reshape::sized(vec![self.queries, 1.into()]), &[of_queries]);
        self.add(Comparison::new(operation), &[of_keys, column])
    }

    fn and(&mut self, a: ValueId, b: ValueId) -> ValueId {
        self.add(LogicalBinary::new(LogicalBinaryOperation::LogicalAnd), &[a, b])
    }

    fn select(&mut self, condition: ValueId, numbers: [f32; 2]) -> ValueId {
        let [then, otherwise] = numbers.map(|number| self.float(number));
        self.add(Select::new(), &[condition, then, otherwise])
    }

    /// 0 where a condition holds and the key is no padding, and elsewhere the least number.
    fn unless_padding(&mut self, condition: ValueId) -> ValueId {
        let zero = self.float(0.0);
        let is_token = self.add(Comparison::new(Greater), &[self.inputs[2], zero]);
        let is_seen = self.and(condition, is_token);
        self.select(is_seen, [0.0, f32::MIN])
    }

    /// `(1 - padding) × MIN`, for each query.
    fn padding_bias(&mut self) -> ValueId {
        let shape = vec![2.into(), 1.into(), self.queries, self.keys];
        let expanded = self.add(BroadcastTo::sized(shape), &[self.inputs[2]]);
        let [one, least] = [1.0, f32::MIN].map(|number| self.float(number));
        let inverted = binary(&mut self.graph, Sub, one, expanded);
        binary(&mut self.graph, Mul, inverted, least)
    }

    /// A triangle for the new keys after some number for the cached ones, plus the padding's bias.
    fn after_cache(&mut self, number: f32, operation: ComparisonOperation) -> ValueId {
        let (is_seen, number) = (self.compare(operation, self.queries, 0), self.float(number));
        let triangle = self.select(is_seen, [0.0, f32::MIN]);
        let cached = self.add(BroadcastTo::sized(vec![self.queries, self.past]), &[number]);
        let (causal, padding) = (self.add(Concat::new(1), &[cached, triangle]), self.padding_bias());
        binary(&mut self.graph, Add, causal, padding)
    }

    /// The rows and columns at hand of a stored matrix of 16 by 16.
    fn stored(&mut self, is_seen: fn(usize, usize) -> bool) -> ValueId {
        let terms = Vec::from_iter((0..256).map(|at| if is_seen(at / 16, at % 16) { 0.0 } else { -1e4f32 }));
        let matrix = self.graph.constant(Tensor::from_values([16, 16], &terms).unwrap());
        self.add(Slice::sized(vec![self.past, 0.into()], vec![self.queries, self.keys]), &[matrix])
    }

    fn window(&mut self, width: usize) -> ValueId {
        let earliest = self.graph.size(self.past + 1).unwrap();
        let is_past = self.compare(Less, self.keys, earliest);
        let (expiries, of_queries) = (self.range(width, self.keys), self.range(self.past, self.queries));
        let column = self.add(Reshape::sized(vec![self.queries, 1.into()]), &[of_queries]);
        let is_recent = self.add(Comparison::new(Less), &[column, expiries]);
        let is_seen = self.and(is_past, is_recent);
        self.unless_padding(is_seen)
    }

    /// A triangle above the main diagonal, times whether a key lies after its query.
    fn product_of_triangles(&mut self) -> ValueId {
        let is_above = self.compare(GreaterOrEqual, self.keys, 1);
        let is_later = self.compare(Greater, self.keys, self.past);
        let factors = [self.select(is_above, [f32::MIN, 0.0]), self.select(is_later, [1.0, 0.0])];
        binary(&mut self.graph, Mul, factors[0], factors[1])
    }

    fn compared(&mut self, operation: ComparisonOperation) -> ValueId {
        let condition = self.compare(operation, self.keys, self.past);
        self.unless_padding(condition)
    }

    fn finish(mut self, mask: ValueId) -> Graph {
        let [new, cache, _] = self.inputs;
        let keys = self.add(Concat::new(2), &[cache, new]);
        let scores = self.add(BatchMatMul::new().transpose_y(true), &[new, keys]);
        let scores = binary(&mut self.graph, Add, scores, mask);
        let weights = self.add(Softmax::new(), &[scores]);
        let mixed = self.add(BatchMatMul::new(), &[weights, keys]);
        self.graph.output("y", mixed).unwrap();
        self.graph
    }
}

/// What became of the mask.
fn form_of_mask(graph: &Graph) -> String {
    let optimized = optimize(graph).unwrap();
    let node = optimized.nodes().find(|node| node.layer().kind() == "Attention").expect("attention is fused");
    match node.layer() {
        _ if node.input(3).dims()[2] != 1 => "dense".into(),
        Layer::Attention(layer) if layer.window > 0 => format!("window of {}", layer.window),
        Layer::Attention(layer) if layer.causal => "causal".into(),
        _ => "one row".into(),
    }
}

fn check_answers(name: &str, graph: Graph) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut options = Options::new(["cpu-ref"]);
    options.optimize = false;
    let mut plain = compile_with(graph.clone(), &options).unwrap().session().unwrap();
    let mut fused = session(graph);
    for [queries, past] in [[6, 0], [1, 5], [4, 3], [1, 0], [2, 9]] {
        let keys = queries + past;
        let mut inputs = Vec::from([queries, past].map(|length| {
            let numbers = Vec::from_iter((0..8 * length).map(|_| random.f32() * 2.0 - 1.0));
            Tensor::from_values([2, 1, length, 4], &numbers).unwrap()
        }));
        // The first queries of the second entry see only padding.
        let padding = Vec::from_iter((0..2 * keys).map(|at| f32::from(at < keys || at >= keys + past + 2)));
        inputs.push(Tensor::from_values([2, 1, 1, keys], &padding).unwrap());
        for session in [&mut plain, &mut fused] {
            for (position, input) in inputs.iter().enumerate() {
                session.set_input(position, input.clone()).unwrap();
            }
            session.run().unwrap();
        }
        assert_eq!(
            Tolerance::LAYER.check(fused.outputs(), &Vec::from_iter(plain.outputs().cloned())),
            Ok(()),
            "{name}, {queries} after {past}"
        );
    }
}

#[test]
fn masks_are_taken_apart_where_that_keeps_their_answers() {
    type Mask = fn(&mut Decoder) -> ValueId;
    let cases: [(&str, Mask, &str); 12] = [
        ("a comparison and padding", |decoder| decoder.compared(LessOrEqual), "causal"),
        ("without the diagonal", |decoder| decoder.compared(Less), "causal"),
        ("the wrong way round", |decoder| decoder.compared(Greater), "causal"),
        ("only the diagonal", |decoder| decoder.compared(Equal), "window of 1"),
        ("a window", |decoder| decoder.window(3), "window of 3"),
        ("a product of triangles", Decoder::product_of_triangles, "causal"),
        ("padding alone", Decoder::padding_bias, "one row"),
        ("a triangle after zeros", |decoder| decoder.after_cache(0.0, LessOrEqual), "causal"),
        ("a triangle after another number", |decoder| decoder.after_cache(-1.0, LessOrEqual), "dense"),
        ("a stored triangle", |decoder| decoder.stored(|query, key| key <= query), "causal"),
        ("a stored window", |decoder| decoder.stored(|query, key| key <= query && query < key + 4), "window of 4"),
        ("a stored prefix", |decoder| decoder.stored(|query, key| key <= query.max(2)), "dense"),
    ];
    for (name, mask, expected) in cases {
        let mut decoder = Decoder::new();
        let mask = mask(&mut decoder);
        let graph = decoder.finish(mask);
        assert_eq!(form_of_mask(&graph), expected, "{name}");
        check_answers(name, graph);
    }
}
