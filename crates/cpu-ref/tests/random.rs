//! Random numbers have the distribution that they are meant to.

use ulna_core::layers::{Distribution, Random};
use ulna_core::{BackendError, Graph, Tensor};

const COUNT: usize = 20_000;
/// Kolmogorov and Smirnov's bound for so many numbers, which a fair sample passes 999 times in 1,000.
const GREATEST_GAP: f64 = 0.0138;

fn draw(distribution: Distribution, logits: Option<&[f32]>) -> Result<Vec<f32>, BackendError> {
    let counter = Tensor::from_values([], &[0i64])?;
    let logits = logits.map(|logits| Tensor::from_values([1, logits.len()], logits)).transpose()?;
    let operands: Vec<_> = [&counter].into_iter().chain(&logits).collect();
    let mut graph = Graph::new();
    let inputs: Vec<_> = operands.iter().map(|operand| graph.input("", operand.info().clone())).collect();
    graph.add_node("it", Random::new(distribution, vec![1, COUNT]).seed([1, 2]), &inputs, &[])?;
    Ok(ulna_cpu_ref::evaluate(graph.node(0), &operands)?[0].to_f32())
}

/// Checks that numbers follow a cumulative distribution, and that neighbours are not correlated.
fn check(numbers: &[f32], cumulative: impl Fn(f64) -> f64) {
    let mut ranks: Vec<_> = numbers.iter().map(|&x| cumulative(x.into())).collect();
    let correlation = 12.0 * ranks.windows(2).map(|pair| (pair[0] - 0.5) * (pair[1] - 0.5)).sum::<f64>() / COUNT as f64;
    assert!(correlation.abs() < 0.025, "neighbours correlate by {correlation}");
    ranks.sort_by(f64::total_cmp);
    let gap = ranks.iter().enumerate().map(|(at, rank)| (rank - at as f64 / COUNT as f64).abs()).fold(0.0, f64::max);
    assert!(gap < GREATEST_GAP, "the distribution is off by {gap}");
}

#[test]
fn uniform_numbers_fill_the_unit_interval() {
    let numbers = draw(Distribution::Uniform, None).unwrap();
    assert!(numbers.iter().all(|x| (0.0..1.0).contains(x)));
    check(&numbers, |x| x);
}

#[test]
fn normal_numbers_are_standard() {
    check(&draw(Distribution::Normal, None).unwrap(), |x| 0.5 * libm::erfc(-x / 2f64.sqrt()));
}

#[test]
fn classes_follow_the_softmax_of_the_logits() {
    let shares = [0.1f32, 0.0, 0.2, 0.3, 0.4, 0.0];
    let classes = draw(Distribution::Categorical, Some(&shares.map(|share| share.ln() + 500.0))).unwrap();
    for (class, share) in shares.into_iter().enumerate() {
        let found = classes.iter().filter(|&&drawn| drawn == class as f32).count() as f32 / COUNT as f32;
        let deviation = (share * (1.0 - share) / COUNT as f32).sqrt();
        assert!((found - share).abs() <= 4.0 * deviation, "class {class} has a share of {found}");
    }
}

#[test]
fn a_row_without_a_finite_logit_fails() {
    let failure = draw(Distribution::Categorical, Some(&[f32::NEG_INFINITY, f32::NAN])).unwrap_err();
    assert_eq!(failure.to_string(), r#"layer 0 "it" (Random): row 0 has no finite logit"#);
}
