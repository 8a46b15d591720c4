//! The evidence of causes that one row has gathered.

use crate::{
    budget::Waits,
    cause::{Cause, Causes, Evidence},
    units::Span,
};

/// Past this many different pieces of evidence, a row keeps only their time.
const MAX_EVIDENCE: usize = 12;

#[derive(Debug, Default)]
pub(super) struct Claims {
    spans: [Span; Cause::COUNT],
    /// Each with the time that it stands for.
    evidence: Vec<(Evidence, Span)>,
}

impl Claims {
    pub fn clear(&mut self) {
        self.spans = Default::default();
        self.evidence.clear();
    }

    pub fn add(&mut self, evidence: Evidence, span: Span) {
        if span == Span::ZERO {
            return;
        }
        self.spans[evidence.cause as usize] += span;
        let key = |of: &Evidence| (of.cause, of.end, of.subject);
        let has_room = self.evidence.len() < MAX_EVIDENCE;
        let mut known = self.evidence.iter_mut();
        match known.find(|(known, _)| key(known) == key(&evidence)) {
            Some((known, sum)) => {
                (known.value, *sum) = (known.value.max(evidence.value), *sum + span)
            }
            None if has_room => self.evidence.push((evidence, span)),
            None => {}
        }
    }

    /// The causes of a budget, and the best evidence of the largest.
    pub fn grant(&self, budget: Waits) -> (Causes, Option<Evidence>) {
        let causes = Causes::of_budget(budget, &mut Causes(self.spans.map(Span::as_micros)));
        let leading = causes.leading();
        let own = self.evidence.iter().filter(|(own, _)| own.cause == leading);
        let best =
            own.max_by_key(|(own, span)| (own.subject.is_some() || own.value.is_some(), *span));
        (causes, best.map(|(evidence, _)| *evidence))
    }
}
