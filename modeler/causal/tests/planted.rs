//! Maps of series whose causes were planted.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use narrows_causal::{Error, Evidence, Grid, Map, Options, Reason, Series, dagma, discover};
use ndarray::Array2;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_distr::{Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256Plus as Random;

const GRID: Grid = Grid {
    origin: 0,
    step: 10,
};

type Edges = BTreeSet<(usize, usize)>;

fn normal(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

/// Columns of so many rows. `next` gives each row from the earlier ones, which start as zeros.
fn simulate<const N: usize>(
    rows: usize,
    mut next: impl FnMut(&mut Random, &[[f64; N]]) -> [f64; N],
) -> Vec<Vec<f64>> {
    let (mut random, mut past) = (Random::seed_from_u64(7), vec![[0.0; N]; 5]);
    for _ in 0..rows {
        past.push(next(&mut random, &past[past.len() - 5..]));
    }
    (0..N)
        .map(|column| past[5..].iter().map(|row| row[column]).collect())
        .collect()
}

/// Straight edges, two a node, with weights of 0.5 to 2 and Gaussian noise, as in DAGMA's paper.
fn random_graph(nodes: usize, rows: usize, seed: u64) -> (Edges, Vec<Vec<f64>>) {
    let mut random = Random::seed_from_u64(seed);
    let mut pairs: Vec<_> = (0..nodes)
        .flat_map(|effect| (0..effect).map(move |cause| (cause, effect)))
        .collect();
    pairs.shuffle(&mut random);
    let edges: Edges = pairs.into_iter().take(2 * nodes).collect();
    let mut columns: Vec<Vec<f64>> = (0..nodes)
        .map(|_| (0..rows).map(|_| normal(&mut random)).collect())
        .collect();
    for &(cause, effect) in &edges {
        let weight = random.gen_range(0.5..2.0) * [-1.0, 1.0].choose(&mut random).unwrap();
        (0..rows).for_each(|row| columns[effect][row] += weight * columns[cause][row]);
    }
    (edges, columns)
}

/// Each is named by its position.
fn series(columns: &[Vec<f64>]) -> Vec<Series> {
    let one = |(index, values): (usize, &Vec<f64>)| Series {
        name: index.to_string(),
        points: (0..).step_by(10).zip(values.iter().copied()).collect(),
    };
    columns.iter().enumerate().map(one).collect()
}

fn quick() -> Options {
    Options {
        resamples: 0,
        ..Options::default()
    }
}

fn map(columns: &[Vec<f64>]) -> Map {
    discover(series(columns), GRID, &quick(), drop).unwrap()
}

fn number(map: &Map, metric: usize) -> usize {
    map.metrics[metric].name.parse().unwrap()
}

/// Cause, effect, lag and evidence, in order.
fn edges(map: &Map) -> Vec<(usize, usize, usize, Option<Evidence>)> {
    let links = map.edges.iter().map(|edge| &edge.link);
    let mut edges: Vec<_> = links
        .map(|link| {
            (
                number(map, link.cause),
                number(map, link.effect),
                link.variant.lag(),
                link.evidence,
            )
        })
        .collect();
    edges.sort_by_key(|edge| (edge.0, edge.1));
    edges
}

fn skeleton(map: &Map) -> Edges {
    edges(map)
        .into_iter()
        .map(|(one, other, ..)| (one.min(other), one.max(other)))
        .collect()
}

fn running_total(values: &[f64]) -> Vec<f64> {
    let add = |total: &mut f64, value: &f64| {
        *total += value;
        Some(*total)
    };
    values.iter().scan(0.0, add).collect()
}

#[test]
fn both_dagmas_recover_a_graph_in_its_own_units() {
    let (truth, columns) = random_graph(8, 1_000, 1);
    let rows = Array2::from_shape_fn((1_000, 8), |(row, column)| columns[column][row]);
    let found = |method| -> Edges {
        let weights = dagma::fit(rows.view(), &Array2::from_elem((8, 8), true), method, 0);
        weights
            .indexed_iter()
            .filter(|(_, weight)| **weight >= dagma::THRESHOLD)
            .map(|(pair, _)| pair)
            .collect()
    };
    assert_eq!(found(dagma::Method::Linear), truth);
    assert!(found(dagma::Method::Mlp).intersection(&truth).count() >= 12);
}

#[test]
fn a_skeleton_is_found_with_a_counter_and_noise_among_its_columns() {
    for seed in 0..3 {
        let (truth, mut columns) = random_graph(20, 2_000, seed);
        columns[3] = running_total(
            &columns[3]
                .iter()
                .map(|value| value + 100.0)
                .collect::<Vec<_>>(),
        );
        columns.extend(simulate(2_000, |random, _| {
            [normal(random), random.sample(Exp1)]
        }));
        let found = skeleton(&map(&columns));
        let f1 =
            2.0 * found.intersection(&truth).count() as f64 / (found.len() + truth.len()) as f64;
        assert!(f1 >= 0.8, "seed {seed}: {f1}");
        assert!(found.iter().all(|&(_, other)| other < 20));
    }
}

#[test]
fn neither_units_nor_positions_change_a_map() {
    let (_, columns) = random_graph(12, 600, 4);
    let options = Options {
        resamples: 2,
        ..Options::default()
    };
    let mut changed = series(&columns);
    let mut random = Random::seed_from_u64(5);
    changed.shuffle(&mut random);
    for series in &mut changed {
        let (scale, zero) = (
            10_f64.powf(random.gen_range(-9.0..9.0)),
            random.gen_range(-273.0..273.0),
        );
        series
            .points
            .iter_mut()
            .for_each(|point| point.1 = scale * (point.1 + zero));
    }
    let [plain, changed] =
        [series(&columns), changed].map(|series| discover(series, GRID, &options, drop).unwrap());
    assert!(plain.edges.len() > 12);
    assert_eq!(
        (edges(&changed), changed.stability),
        (edges(&plain), plain.stability)
    );
}

#[test]
fn independent_series_have_no_edges() {
    type Next = fn(&mut Random, f64) -> f64;
    let kinds: [(&str, Next); 5] = [
        ("noise", |random, _| normal(random)),
        ("walks", |random, last| last + normal(random)),
        ("counters", |random, last| {
            last + random.sample::<f64, _>(Exp1)
        }),
        ("heavy tails", |random, _| {
            (normal(random) / normal(random)).abs()
        }),
        ("rare spikes", |random, _| f64::from(random.gen_bool(0.02))),
    ];
    for (kind, next) in kinds {
        for rows in [60, 300, 3_000] {
            let columns =
                simulate::<12>(rows, |random, past| past[4].map(|last| next(random, last)));
            assert_eq!(edges(&map(&columns)), [], "{kind}, {rows} rows");
        }
    }
}

#[test]
fn a_lag_gives_its_direction_even_round_a_loop() {
    let columns = simulate(1_500, |random, past| {
        [
            0.6 * past[4][0] - 0.3 * past[4][2],
            0.7 * past[2][0],
            0.5 * past[4][2] + 0.6 * past[3][1],
        ]
        .map(|mean| mean + normal(random))
    });
    let by_lag = Some(Evidence::Lag);
    assert_eq!(
        edges(&map(&columns)),
        [(0, 1, 3, by_lag), (1, 2, 2, by_lag), (2, 0, 1, by_lag)]
    );
}

#[test]
fn a_gaussian_chain_stays_undecided_and_a_skewed_one_does_not() {
    let chain = |noise: fn(&mut Random) -> f64| {
        map(&simulate(2_000, |random, _| {
            let first = noise(random);
            let second = 0.8 * first + noise(random);
            [first, second, 0.8 * second + noise(random)]
        }))
    };
    let gaussian = chain(normal);
    assert_eq!(skeleton(&gaussian), Edges::from([(0, 1), (1, 2)]));
    assert!(edges(&gaussian).iter().all(|edge| edge.3.is_none()));
    assert!(matches!(
        edges(&chain(|random| random.sample(Exp1)))[..],
        [(0, 1, 0, Some(_)), (1, 2, 0, Some(_))]
    ));
}

#[test]
fn a_curve_with_no_correlation_is_an_edge() {
    let columns = simulate(1_000, |random, _| {
        let cause = normal(random);
        [cause, cause * cause + normal(random), normal(random)]
    });
    let map = map(&columns);
    assert_eq!(edges(&map), [(0, 1, 0, Some(Evidence::Shape))]);
    assert!(map.edges[0].link.is_curved);
}

#[test]
fn gaps_an_outage_and_resets_leave_the_map_as_it_was() {
    let mut columns = simulate(2_000, |random, _| {
        let [one, other, apart] = [(); 3].map(|()| normal(random));
        [one + 10.0, other, one + other + normal(random), apart]
    });
    columns[0] = columns[0].chunks(300).flat_map(running_total).collect();
    let (mut series, mut random) = (series(&columns), Random::seed_from_u64(3));
    for series in &mut series {
        series
            .points
            .retain(|point| !(5_000..7_000).contains(&point.0) && random.gen_bool(0.95));
    }
    let collider = Some(Evidence::Graph);
    assert_eq!(
        edges(&discover(series, GRID, &quick(), drop).unwrap()),
        [(0, 2, 0, collider), (1, 2, 0, collider)]
    );
}

#[test]
fn a_targets_causes_are_ranked_and_its_effects_are_not() {
    let columns = simulate(1_500, |random, past| {
        let [far, near, weak, target, ..]: [f64; 6] = past[4];
        [0.0, -far, 0.0, near + 0.3 * weak, target, 0.0].map(|mean| mean + normal(random))
    });
    let options = Options {
        target: Some("3".to_owned()),
        resamples: 4,
        ..Options::default()
    };
    let map = discover(series(&columns), GRID, &options, drop).unwrap();
    let ranked: Vec<_> = map
        .causes
        .iter()
        .map(|cause| {
            (
                number(&map, cause.metric),
                cause.through.len(),
                cause.lowers,
            )
        })
        .collect();
    assert_eq!(ranked, [(1, 0, false), (0, 1, true), (2, 0, false)]);
    assert_eq!(map.stability.unwrap().directed, 1.0);
}

#[test]
fn an_outcome_that_shows_a_hidden_state_best_is_still_no_cause() {
    let columns = simulate(1_000, |random, _| {
        let hidden = normal(random);
        [0.7, 0.7, 0.1].map(|noise| hidden + noise * normal(random))
    });
    assert_eq!(skeleton(&map(&columns)), Edges::from([(0, 2), (1, 2)]));
    let options = Options {
        outcomes: vec![vec!["2".to_owned()]],
        ..quick()
    };
    let mut found = edges(&discover(series(&columns), GRID, &options, drop).unwrap());
    found.retain(|edge| edge.0 == 2 || edge.1 == 2);
    assert_eq!(
        found,
        [0, 1].map(|cause| (cause, 2, 0, Some(Evidence::Outcome)))
    );
}

#[test]
fn what_cannot_be_mapped_is_left_out_with_its_reason() {
    let columns = simulate(200, |random, past| {
        let value = normal(random);
        [
            value,
            normal(random),
            7.0,
            past[4][3] + 0.1,
            1.8 * value + 32.0,
            if random.gen_bool(0.2) {
                value
            } else {
                f64::NAN
            },
        ]
    });
    let reasons: Vec<Reason> = map(&columns)
        .left_out
        .into_iter()
        .map(|(_, reason)| reason)
        .collect();
    assert_eq!(
        reasons,
        [
            Reason::Constant,
            Reason::Constant,
            Reason::CopyOf("0".to_owned()),
            Reason::Sparse
        ]
    );

    let refusal =
        |columns: &[Vec<f64>]| discover(series(columns), GRID, &quick(), drop).unwrap_err();
    assert_eq!(refusal(&columns[1..4]), Error::TooFewMetrics(1));
    assert_eq!(
        refusal(&[columns[0][..20].to_vec(), columns[1][..20].to_vec()]),
        Error::TooFewRows(20)
    );
}
