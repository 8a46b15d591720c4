//! The method against planted groups.

#![allow(clippy::unwrap_used)]

mod planted;

use linfa_linalg::cholesky::InverseC;
use narrows_mixture::{Assignment, Options, Rule, find_blobs};
use ndarray::{Array1, Array2};
use planted::Planted;
use rand::Rng;

fn label(table: &Planted, rule: Rule) -> (usize, Vec<Assignment>) {
    let sample = table.sample();
    let options = Options {
        rule,
        ..Options::new(vec![1e-6; sample.features()])
    };
    let blobs = find_blobs(&sample, &[], &options).unwrap().blobs;
    (blobs.count(), blobs.assign(&sample))
}

fn share(
    table: &Planted,
    labels: &[Assignment],
    group: usize,
    is_counted: impl Fn(&Assignment) -> bool,
) -> f64 {
    let rows: Vec<_> = labels
        .iter()
        .zip(&table.groups)
        .filter(|(_, own)| **own == group)
        .collect();
    rows.iter().filter(|(label, _)| is_counted(label)).count() as f64 / rows.len() as f64
}

/// Some blob holds 80% of the group, and is 80% made of it.
fn has_own_blob(table: &Planted, labels: &[Assignment], group: usize) -> bool {
    let size = table.groups.iter().filter(|&&own| own == group).count() as f64;
    (0..20).any(|blob| {
        let is_in = |label: &Assignment| !label.is_background && label.blob == blob;
        let recall = share(table, labels, group, is_in);
        recall >= 0.8
            && recall * size >= 0.8 * labels.iter().filter(|label| is_in(label)).count() as f64
    })
}

/// Group 0 has 1% of the rows, and about a third of the others are skewed. Each
/// centre is 5 to 8 Mahalanobis units from its nearest, by their mean covariance.
fn hard_table(seed: u64) -> (Planted, usize) {
    let features = 6 + seed as usize % 6;
    let mut table = Planted::new(seed, features);
    let (rows, groups) = (
        table.rng.gen_range(6_000..=20_000),
        table.rng.gen_range(3..=8),
    );
    let sizes: Vec<f64> = (1..groups).map(|_| table.rng.gen_range(0.3..1.0)).collect();
    let mut placed: Vec<(Array1<f64>, Array2<f64>)> = Vec::new();
    for group in (0..groups).rev() {
        let shape = table.shape();
        let covariance = shape.dot(&shape.t());
        let centre = loop {
            if placed.is_empty() {
                break Array1::zeros(features);
            }
            let anchor = &placed[table.rng.gen_range(0..placed.len())].0;
            let centre = anchor + table.normal() * 2.0;
            let distance = |(other, spread): &(Array1<f64>, Array2<f64>)| {
                let offset = &centre - other;
                offset
                    .dot(&((spread + &covariance) / 2.0).invc().unwrap().dot(&offset))
                    .sqrt()
            };
            if (5.0..=8.0).contains(&placed.iter().map(distance).fold(f64::INFINITY, f64::min)) {
                break centre;
            }
        };
        let share = if group == 0 {
            0.01
        } else {
            0.99 * sizes[group - 1] / sizes.iter().sum::<f64>()
        };
        let skew = if table.rng.gen_bool(0.35) { 0.4 } else { 0.0 };
        table.add(group, (share * rows as f64) as usize, |table| {
            &centre + shape.dot(&table.skewed(skew))
        });
        placed.push((centre, covariance));
    }
    (table, groups)
}

fn score(rule: Rule, seeds: std::ops::Range<u64>) -> (usize, usize) {
    let (mut small_found, mut count_right) = (0, 0);
    for seed in seeds {
        let (table, groups) = hard_table(seed);
        let (count, labels) = label(&table, rule);
        let found = has_own_blob(&table, &labels, 0);
        if !found || count != groups {
            println!("seed {seed}: {count} blobs for {groups} groups; small one found: {found}");
        }
        small_found += usize::from(found);
        count_right += usize::from(count == groups);
    }
    println!("{rule:?}: small blob found {small_found} times, count right {count_right} times");
    (small_found, count_right)
}

#[test]
fn over_fifty_tables_the_small_blob_is_found_and_the_count_is_right() {
    let (small_found, count_right) = score(Rule::Separation, 0..50);
    assert!(
        small_found >= 45 && count_right >= 43,
        "{small_found} and {count_right} of 50"
    );
}

#[test]
fn the_thesis_rule_finds_equal_well_separated_groups() {
    let mut table = Planted::new(1, 4);
    for group in 0..4 {
        let centre = Array1::from_shape_fn(4, |feature| if feature == group { 12.0 } else { 0.0 });
        table.add(group, 800, |table| &centre + table.normal());
    }
    assert_eq!(label(&table, Rule::Thesis).0, 4);
    assert_eq!(label(&table, Rule::Bic).0, 4);
}

#[test]
fn one_group_gives_one_blob_and_keeps_its_tail() {
    for (seed, skew) in [0.0, 0.0, 0.3, 0.5, 0.8, 1.0].into_iter().enumerate() {
        let mut table = Planted::new(seed as u64, 3 + 4 * (seed % 3));
        let shape = table.shape();
        table.add(0, 10_000, |table| shape.dot(&table.skewed(skew)));
        let (count, labels) = label(&table, Rule::Separation);
        assert_eq!(count, 1, "skew {skew}");
        assert!(
            share(&table, &labels, 0, |label| label.is_background) < 0.002,
            "skew {skew}"
        );
    }
}

/// The thesis's Y2 at a quarter of its size: N(1, 0.25) and N(11, 0.25), and 8% noise.
fn y2(seed: u64) -> Planted {
    let mut table = Planted::new(seed, 5);
    table.add(0, 15_780, |table| table.normal() * 0.5 + 1.0);
    table.add(1, 15_780, |table| table.normal() * 0.5 + 11.0);
    table.add(2, 2_884, |table| {
        Array1::from_shape_fn(5, |_| table.rng.gen_range(-50.0..50.0))
    });
    table
}

#[test]
fn scattered_noise_goes_and_the_groups_stay() {
    let table = y2(1);
    let (count, labels) = label(&table, Rule::Separation);
    let removed = [0, 1, 2].map(|group| share(&table, &labels, group, |label| label.is_background));
    println!("removed, by group: {removed:?}");
    assert_eq!(count, 2);
    assert!(
        removed[0] < 0.01 && removed[1] < 0.01 && removed[2] >= 0.95,
        "{removed:?}"
    );
}

#[test]
fn a_tight_anomaly_amid_noise_stays() {
    for seed in 0..3 {
        let mut table = y2(seed);
        let centre = table.normal() * 15.0;
        table.add(3, 340, |table| table.normal() * 0.5 + &centre);
        let (count, labels) = label(&table, Rule::Separation);
        assert_eq!(count, 3);
        assert!(has_own_blob(&table, &labels, 3));
    }
}

#[test]
fn the_number_of_threads_changes_nothing() {
    let sample = hard_table(3).0.sample();
    let with_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap();
        pool.install(|| {
            find_blobs(&sample, &[], &Options::new(vec![1e-6; sample.features()]))
                .unwrap()
                .blobs
        })
    };
    assert_eq!(with_threads(1), with_threads(5));
}
