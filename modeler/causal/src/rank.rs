//! A metric's likely causes, near and far.

use crate::Link;

/// An edge whose direction is a guess counts this much, either way.
const UNDECIDED: f64 = 0.5;

const LEAST_SCORE: f64 = 0.02;

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub metric: usize,
    /// The product of the strengths along its best path: half from the map, and half from the resamples.
    pub score: f64,
    /// The metrics between it and the target, in the map or else in the resample that has the best path.
    pub through: Vec<usize>,
    /// On that path, the target falls as it rises.
    pub lowers: bool,
    pub is_on_map: bool,
    /// Every direction on that path is decided.
    pub is_decided: bool,
}

/// The likeliest first.
pub fn causes(target: usize, metrics: usize, map: &[Link], resamples: &[Vec<Link>]) -> Vec<Cause> {
    let own = paths(target, metrics, map);
    let others: Vec<Vec<Cause>> = resamples
        .iter()
        .map(|graph| paths(target, metrics, graph))
        .collect();
    let cause = |own: Cause| {
        let others = || others.iter().map(|paths| &paths[own.metric]);
        let Some(best) = others().max_by(|one, other| one.score.total_cmp(&other.score)) else {
            return own;
        };
        let score = (own.score
            + others().map(|path| path.score).sum::<f64>() / resamples.len() as f64)
            / 2.0;
        match own.is_on_map {
            true => Cause { score, ..own },
            false => Cause {
                score,
                is_on_map: false,
                is_decided: false,
                ..best.clone()
            },
        }
    };
    let mut causes: Vec<Cause> = own.into_iter().map(cause).collect();
    causes.retain(|cause| cause.metric != target && cause.score >= LEAST_SCORE);
    causes.sort_by(|one, other| other.score.total_cmp(&one.score));
    causes
}

/// Each metric's strongest path to the target in one graph.
fn paths(target: usize, metrics: usize, graph: &[Link]) -> Vec<Cause> {
    let start = |metric: usize| {
        let is_target = metric == target;
        Cause {
            metric,
            score: is_target.into(),
            through: Vec::new(),
            lowers: false,
            is_on_map: is_target,
            is_decided: is_target,
        }
    };
    let mut paths: Vec<Cause> = (0..metrics).map(start).collect();
    let mut is_changing = true;
    while std::mem::take(&mut is_changing) {
        for link in graph {
            let is_decided = link.evidence.is_some();
            let weight = link.strength.abs() * if is_decided { 1.0 } else { UNDECIDED };
            let backward = (!is_decided).then_some((link.effect, link.cause));
            for (metric, next) in [(link.cause, link.effect)].into_iter().chain(backward) {
                let (onward, score) = (&paths[next], weight * paths[next].score);
                if score > paths[metric].score {
                    let through = (next != target)
                        .then_some(next)
                        .into_iter()
                        .chain(onward.through.iter().copied())
                        .collect();
                    paths[metric] = Cause {
                        metric,
                        score,
                        through,
                        lowers: onward.lowers != (link.strength < 0.0),
                        is_on_map: true,
                        is_decided: is_decided && onward.is_decided,
                    };
                    is_changing = true;
                }
            }
        }
    }
    paths
}
