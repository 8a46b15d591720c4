//! How much of a map comes back from other rows (CloudScape IV.B).

use rand::seq::SliceRandom;

use crate::{Link, Random};

/// Neighbouring rows are alike, so they are drawn in this many runs.
const BLOCKS: usize = 20;

/// A direction stays decided if this share of the resamples that have the edge agree.
const AGREEMENT: f64 = 0.75;

#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub link: Link,
    /// The share of resamples that join the two metrics. `None` with no resamples.
    pub stability: Option<f64>,
    /// The share of those in which it points this way.
    pub agreement: Option<f64>,
}

/// The mean share of one resample's edges that another has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stability {
    /// In the same direction, or undecided in both.
    pub directed: f64,
    pub undirected: f64,
}

/// Halves of the rows, in pairs that share none. A half varies as much as a bootstrap
/// sample does, and repeats no row, which would fool the tests.
pub fn halves(rows: usize, count: usize, random: &mut Random) -> Vec<Vec<usize>> {
    let mut halves = Vec::new();
    while halves.len() < count {
        let mut sides: [bool; BLOCKS] = std::array::from_fn(|block| block % 2 == 0);
        sides.shuffle(random);
        let (one, other) = (0..rows).partition(|row| sides[row * BLOCKS / rows]);
        halves.extend([one, other]);
    }
    halves.truncate(count);
    halves
}

fn has(graph: &[Link], cause: usize, effect: usize) -> Option<&Link> {
    graph
        .iter()
        .find(|link| (link.cause, link.effect) == (cause, effect))
}

fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub fn of_edge(mut link: Link, resamples: &[Vec<Link>]) -> Edge {
    let (cause, effect) = (link.cause, link.effect);
    let agreeing = resamples
        .iter()
        .filter(|graph| has(graph, cause, effect).is_some())
        .count();
    let joining = resamples
        .iter()
        .filter(|graph| {
            has(graph, cause, effect)
                .or(has(graph, effect, cause))
                .is_some()
        })
        .count();
    let agreement = share(agreeing, joining);
    if agreement.is_some_and(|agreement| agreement < AGREEMENT) {
        link.evidence = None;
    }
    Edge {
        link,
        stability: share(joining, resamples.len()),
        agreement,
    }
}

/// `None` if there are no edges to compare.
pub fn overall(resamples: &[Vec<Link>]) -> Option<Stability> {
    let (mut compared, mut directed, mut undirected) = (0, 0, 0);
    for (index, graph) in resamples.iter().enumerate() {
        for other in resamples[..index].iter().chain(&resamples[index + 1..]) {
            for link in graph {
                let (same, turned) = (
                    has(other, link.cause, link.effect),
                    has(other, link.effect, link.cause),
                );
                let are_guesses = link.evidence.is_none()
                    && turned.is_some_and(|turned| turned.evidence.is_none());
                compared += 1;
                directed += usize::from(same.is_some() || are_guesses);
                undirected += usize::from(same.or(turned).is_some());
            }
        }
    }
    Some(Stability {
        directed: share(directed, compared)?,
        undirected: share(undirected, compared)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Evidence, Variant};

    fn link(cause: usize, effect: usize) -> Link {
        Link {
            cause,
            effect,
            variant: Variant::PRESENT,
            strength: 0.5,
            is_curved: false,
            evidence: Some(Evidence::Graph),
        }
    }

    #[test]
    fn stability_is_the_share_of_one_graphs_edges_in_the_other() {
        let graphs = [
            vec![link(0, 1), link(1, 2), link(2, 3)],
            vec![link(0, 1), link(2, 1)],
        ];
        assert_eq!(
            overall(&graphs),
            Some(Stability {
                directed: 2.0 / 5.0,
                undirected: 4.0 / 5.0
            })
        );
        let disputed = of_edge(link(1, 2), &graphs);
        assert_eq!(
            (
                disputed.stability,
                disputed.agreement,
                disputed.link.evidence
            ),
            (Some(1.0), Some(0.5), None)
        );
    }
}
