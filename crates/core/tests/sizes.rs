//! Dynamic sizes: their normal form, and the equalities that layers require.

use fastrand::Rng;
use ulna_core::dynamic::{Dimension, Dimensions, Equalities, Sizes, dimensions_of};
use ulna_core::layers::*;
use ulna_core::{DataType, Dim, Graph, Size, TensorInfo, ValueId};

fn free(dimensions: &mut Dimensions, name: &str) -> Size {
    dimensions.push(Dimension::Free { name: name.into(), default: 1 })
}

#[test]
fn spellings_of_one_formula_are_one_size() {
    let mut dimensions = Dimensions::default();
    let [a, b] = ["a", "b"].map(|name| free(&mut dimensions, name));
    let cases: [(Dim, Dim, &str); 16] = [
        ((a + b) * 2, b * 2 + a + a, "(a*2)+(b*2)"),
        (a * 384 / 12, a * 32, "a*32"),
        (a + 1 - 1, a.into(), "a"),
        (a + b - a - b + 7, 7.into(), "7"),
        ((a + 1) * (a - 1), a * a - 1, "(a*a)-1"),
        ((a + 1) * (b + 2) / (b + 2), a + 1, "a+1"),
        (a * 6 % 3, 0.into(), "0"),
        ((a * 6 + b + 4) % 3, (b + 1) % 3, "(b+1)%3"),
        ((a + 2) / 2, a / 2 + 1, "(a/2)+1"),
        ((a * 2 + 1) / 4, a / 2, "a/2"),
        (((a + 1) / 2 + 1) / 2, (a + 3) / 4, "(a+3)/4"),
        ((a + 1).max(0), a + 1, "a+1"),
        ((a + b).min(b), b.into(), "b"),
        (Dim::from(b).min(a).min(b), Dim::from(a).min(b), "min(a,b)"),
        (Dim::from(a).less(0).select(b, a), a.into(), "a"),
        (Dim::from(a).broadcast(b).broadcast(a), Dim::from(a).broadcast(b), "max(a,b)"),
    ];
    for (left, right, name) in cases {
        let size = dimensions.store(&left);
        assert_eq!(size, dimensions.store(&right), "{name}");
        assert_eq!(dimensions.name(size), name);
    }
}

#[test]
fn a_quotient_cancels_sums_and_a_product_of_sizes_is_not_negative() {
    let mut dimensions = Dimensions::default();
    let [n, h, w] = ["n", "h", "w"].map(|name| free(&mut dimensions, name));
    let [rows, columns] = [h - 2, w - 2].map(|size| dimensions.store(&size));
    let (pixels, planes) = (dimensions.store(&(rows * columns)), dimensions.store(&(n * 24)));
    let rest = dimensions.quotient(&[planes, pixels], &[n, columns, 3.into(), rows]);
    assert_eq!(rest.fixed(), Some(8));
    assert!(dimensions.may_be_negative(pixels, &[rows]));
    assert!(!dimensions.may_be_negative(pixels, &[rows, columns]));
}

/// A formula, with its value if it has one: nothing divides by zero, overflows, or fails to broadcast.
fn formula(random: &mut Rng, leaves: &[(Size, i64)], depth: u32) -> (Dim, Option<i128>) {
    if depth == 0 || random.u32(..8) == 0 {
        let number = match random.u32(..40) {
            0 => [i64::MAX, i64::MIN, 1 << 41, -(1 << 41), i32::MAX.into()][random.usize(..5)],
            1..16 => random.i64(-4..=12),
            _ => {
                let (size, value) = leaves[random.usize(..leaves.len())];
                return (size.into(), Some(value.into()));
            }
        };
        return (number.into(), Some(number.into()));
    }
    let ((a, x), (b, y)) = (formula(random, leaves, depth - 1), formula(random, leaves, depth - 1));
    let (dim, apply): (_, fn(i128, i128) -> Option<i128>) = match random.u32(..12) {
        0..2 => (a + b, i128::checked_add),
        2..4 => (a - b, i128::checked_sub),
        4..6 => (a * b, i128::checked_mul),
        6..8 => (a / b, floor),
        8 => (a % b, |x, y| Some(x - floor(x, y)? * y)),
        9 => (a.min(b), |x, y| Some(x.min(y))),
        10 => (a.max(b), |x, y| Some(x.max(y))),
        _ => (a.broadcast(b), |x, y| if x == 1 { Some(y) } else { (y == 1 || x == y).then_some(x) }),
    };
    let value = x.zip(y).and_then(|(x, y)| apply(x, y));
    (dim, value.filter(|&value| i64::try_from(value).is_ok()))
}

fn floor(x: i128, y: i128) -> Option<i128> {
    (x * y.signum()).checked_div_euclid(y.abs())
}

#[test]
fn the_normal_form_has_the_value_of_its_formula() {
    let (mut random, mut compared) = (Rng::with_seed(1), 0);
    for round in 0..20_000 {
        let mut dimensions = Dimensions::default();
        let leaves = [
            (free(&mut dimensions, "a"), random.i64(0..6)),
            (free(&mut dimensions, "b"), random.i64(0..1000)),
            (dimensions.push(Dimension::Measured), random.i64(-9..10)),
        ];
        let (dim, Some(expected)) = formula(&mut random, &leaves, 1 + round % 5) else { continue };
        let size = dimensions.store(&dim);
        let mut sizes = Sizes::new(&dimensions);
        sizes.set_all(&leaves.map(|leaf| leaf.0), leaves.map(|leaf| leaf.1));
        assert_eq!(sizes.number(size), Ok(expected as i64), "{dim:?} at {leaves:?}");
        assert!(expected >= 0 || dimensions.may_be_negative(size, &[]), "{dim:?} at {leaves:?}");
        compared += 1;
    }
    assert!(compared > 8000, "only {compared} formulas had a value");
}

#[test]
fn a_formula_that_would_expand_without_bound_stays_small_and_exact() {
    let mut dimensions = Dimensions::default();
    let atoms = Vec::from_iter((0..100).map(|_| free(&mut dimensions, "")));
    let (mut product, mut power) = (Size::from(1), atoms[0]);
    for pair in atoms.chunks(2) {
        product = dimensions.store(&(product * (pair[0] + pair[1])));
        power = dimensions.store(&((power + 1) * (power + 1)));
    }
    assert!(dimensions.entries().len() < 5000, "{} entries", dimensions.entries().len());
    let mut sizes = Sizes::new(&dimensions);
    assert_eq!(sizes.number(product), Ok(1 << 50));
    assert!(sizes.number(power).unwrap_err().contains("overflows"));
}

fn input(graph: &mut Graph, dims: &[Size]) -> ValueId {
    graph.input("", TensorInfo::sized(dims, DataType::F32).unwrap())
}

#[test]
fn a_layer_records_the_sizes_that_must_be_equal_but_not_those_that_broadcast() {
    let mut graph = Graph::new();
    let [batch, other_batch, k, other_k] = [""; 4].map(|name| graph.dimension(name, 1));
    let x = input(&mut graph, &[batch, 2.into(), k]);
    let y = input(&mut graph, &[other_batch, other_k, 3.into()]);
    graph.add(BatchMatMul::new(), &[x, y]).unwrap();
    assert_eq!(graph.node(0).equal_sizes(), [[k, other_k]]);

    let mut equalities = Equalities::default();
    equalities.extend(graph.node(0).equal_sizes());
    let both = graph.size(Dim::from(k).broadcast(other_k)).unwrap();
    let [sum, other_sum, third] = [k + batch, other_k + batch, k + other_batch].map(|sum| graph.size(sum).unwrap());
    let same = |a, b| equalities.same(dimensions_of(&graph), a, b);
    assert!(same(both, k) && same(sum, other_sum));
    assert!(!same(batch, other_batch) && !same(sum, third));
}
