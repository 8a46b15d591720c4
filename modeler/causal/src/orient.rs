//! Which of a graph's directions the data settles.
//!
//! Straight edges with Gaussian noise fit equally well in any direction that keeps the
//! graph's colliders. So all other arrows are rubbed out, and drawn again from what
//! evidence there is, the strongest first. Meek's rules (UAI 1995) say what each one implies.

use std::collections::{BTreeMap, HashMap};

use crate::scorer::{Scorer, Shapes};

/// A score that differs by this share of a term's cost has one term fewer.
const A_TERM: f64 = 0.75;

/// A difference in free scores must pass the first, and the second over the root of the rows.
const SHAPE_MARGIN: (f64, f64) = (0.02, 2.0);

/// What settles a direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The effect is known to be an outcome.
    Outcome,
    /// The cause comes first.
    Lag,
    /// Two unrelated metrics meet in a third, or this follows from other directions.
    Graph,
    /// The other direction would need more of the metrics' pasts.
    Memory,
    /// A curve, or noise that is not Gaussian, fits only this way.
    Shape,
}

/// By cause and effect. An arrow with no evidence is a guess. They have no cycle.
pub type Arrows = BTreeMap<(usize, usize), Option<Evidence>>;

/// `causes` are each metric's, in a graph with no cycle.
pub fn orient(scorer: &Scorer<'_>, causes: &[Vec<usize>]) -> Arrows {
    let mut pattern = Pattern::of(causes);
    for (effect, causes) in causes.iter().enumerate() {
        if scorer.metrics[effect].stage.is_some() {
            pattern.arrows.extend(
                causes
                    .iter()
                    .map(|&cause| ((cause, effect), Some(Evidence::Outcome))),
            );
        }
    }
    pattern.close(Some(Evidence::Graph));
    let mut judge = Judge {
        scorer,
        scores: HashMap::new(),
    };
    let mut is_guessing = false;
    loop {
        let leanings = pattern
            .open()
            .into_iter()
            .map(|pair| judge.lean(&pattern, pair));
        let Some((weight, arrow, evidence)) =
            leanings.max_by(|one, other| one.0.total_cmp(&other.0))
        else {
            return pattern.arrows;
        };
        // Whatever is drawn after a guess may rest on it.
        is_guessing |= weight < 1.0;
        pattern
            .arrows
            .insert(arrow, (!is_guessing).then_some(evidence));
        pattern.close((!is_guessing).then_some(Evidence::Graph));
    }
}

/// A graph in which only some edges have a direction.
struct Pattern {
    neighbours: Vec<Vec<usize>>,
    arrows: Arrows,
}

impl Pattern {
    fn of(causes: &[Vec<usize>]) -> Self {
        let mut pattern = Self {
            neighbours: causes.to_vec(),
            arrows: Arrows::new(),
        };
        for (effect, causes) in causes.iter().enumerate() {
            causes
                .iter()
                .for_each(|&cause| pattern.neighbours[cause].push(effect));
        }
        for (effect, causes) in causes.iter().enumerate() {
            for &cause in causes {
                if causes.iter().any(|&other| pattern.are_apart(cause, other)) {
                    pattern
                        .arrows
                        .insert((cause, effect), Some(Evidence::Graph));
                }
            }
        }
        pattern.close(Some(Evidence::Graph));
        pattern
    }

    fn are_apart(&self, one: usize, other: usize) -> bool {
        one != other && !self.neighbours[one].contains(&other)
    }

    fn points(&self, cause: usize, effect: usize) -> bool {
        self.arrows.contains_key(&(cause, effect))
    }

    fn is_open(&self, one: usize, other: usize) -> bool {
        self.neighbours[one].contains(&other)
            && !self.points(one, other)
            && !self.points(other, one)
    }

    /// The edges that have no direction, each once.
    fn open(&self) -> Vec<(usize, usize)> {
        let of = |one: usize| self.neighbours[one].iter().map(move |&other| (one, other));
        (0..self.neighbours.len())
            .flat_map(of)
            .filter(|&(one, other)| one < other && self.is_open(one, other))
            .collect()
    }

    fn causes(&self, effect: usize) -> impl Iterator<Item = usize> {
        self.neighbours[effect]
            .iter()
            .copied()
            .filter(move |&cause| self.points(cause, effect))
    }

    fn close(&mut self, evidence: Option<Evidence>) {
        loop {
            let mut arrows = self
                .open()
                .into_iter()
                .flat_map(|(one, other)| [(one, other), (other, one)]);
            match arrows.find(|&(cause, effect)| self.is_implied(cause, effect)) {
                Some(arrow) => self.arrows.insert(arrow, evidence),
                None => return,
            };
        }
    }

    /// Whether the other direction would make a new collider or a cycle: Meek's four rules, in order.
    fn is_implied(&self, cause: usize, effect: usize) -> bool {
        let beside = || {
            self.causes(effect)
                .filter(|&other| self.is_open(cause, other))
        };
        let reaches_round = |last: usize| {
            self.causes(last)
                .any(|first| self.is_open(cause, first) && self.are_apart(first, effect))
        };
        self.causes(cause)
            .any(|earlier| self.are_apart(earlier, effect))
            || self
                .causes(effect)
                .any(|between| self.points(cause, between))
            || beside().any(|one| beside().any(|other| self.are_apart(one, other)))
            || self
                .causes(effect)
                .any(|last| !self.are_apart(cause, last) && reaches_round(last))
    }
}

struct Judge<'a> {
    scorer: &'a Scorer<'a>,
    /// By effect and causes: the straight score, and the free one.
    scores: HashMap<(usize, Vec<usize>), [f64; 2]>,
}

impl Judge<'_> {
    /// The direction that scores better, and by how much, where one is enough to decide.
    fn lean(
        &mut self,
        pattern: &Pattern,
        (one, other): (usize, usize),
    ) -> (f64, (usize, usize), Evidence) {
        let known: Vec<usize> = pattern.causes(one).chain(pattern.causes(other)).collect();
        let [forward, backward] = [(one, other), (other, one)].map(|(cause, effect)| {
            let [of_cause, of_effect] = [
                self.scores(cause, known.clone()),
                self.scores(effect, [&known[..], &[cause]].concat()),
            ];
            [of_cause[0] + of_effect[0], of_cause[1] + of_effect[1]]
        });
        let scorer = self.scorer;
        let by_memory = (backward[0] - forward[0]) / (A_TERM * scorer.cost);
        let by_shape = match scorer.metrics[one].is_lumpy || scorer.metrics[other].is_lumpy {
            true => 0.0,
            false => {
                let margin = SHAPE_MARGIN
                    .0
                    .max(SHAPE_MARGIN.1 / (scorer.rows.len() as f64).sqrt());
                (backward[1] - forward[1]) / margin.max(scorer.cost)
            }
        };
        let (lean, evidence) = match by_memory.abs() > by_shape.abs() {
            true => (by_memory, Evidence::Memory),
            false => (by_shape, Evidence::Shape),
        };
        (
            lean.abs(),
            if lean >= 0.0 {
                (one, other)
            } else {
                (other, one)
            },
            evidence,
        )
    }

    fn scores(&mut self, effect: usize, causes: Vec<usize>) -> [f64; 2] {
        let scorer = self.scorer;
        *self
            .scores
            .entry((effect, causes))
            .or_insert_with_key(|(_, causes)| {
                let straight = scorer.fit(effect, &[], Shapes::Straight, |cause| {
                    causes.contains(&cause)
                });
                let any = scorer.fit(effect, &straight.taken, Shapes::Any, |cause| {
                    causes.contains(&cause)
                });
                [straight.score(), scorer.free_score(effect, &any)]
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compelled(causes: &[&[usize]]) -> Vec<(usize, usize)> {
        let causes: Vec<Vec<usize>> = causes.iter().map(|causes| causes.to_vec()).collect();
        Pattern::of(&causes).arrows.into_keys().collect()
    }

    #[test]
    fn a_chain_settles_nothing() {
        assert_eq!(compelled(&[&[], &[0], &[1]]), []);
    }

    #[test]
    fn a_collider_settles_its_own_edges_and_those_that_leave_it() {
        // Pearl's sprinkler: the season's two edges stay open.
        assert_eq!(
            compelled(&[&[], &[0], &[0], &[1, 2], &[3]]),
            [(1, 3), (2, 3), (3, 4)]
        );
    }

    #[test]
    fn the_diagonal_of_a_diamond_points_at_its_collider() {
        assert_eq!(
            compelled(&[&[], &[0], &[0], &[0, 1, 2]]),
            [(0, 3), (1, 3), (2, 3)]
        );
    }
}
