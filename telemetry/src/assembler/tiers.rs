//! The assembler under a source that times every turn, and gives the events of only some.
//!
//! The light tier then holds every connection. A detailed one is made from it when its first event comes.

use std::{collections::hash_map::Entry, mem, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    Assembler, Waiting,
    connection::{Connection, Output},
    light::{self, Counted, Counter, Counters, Detail, Second, Services, Timing},
    shape::Sequel,
    turn::PIECE,
};
use crate::{
    event::{Event, EventKind},
    units::Instant,
};

#[derive(Default)]
pub(super) struct Tiers {
    pub connections: HashMap<u64, Box<light::Connection>>,
    pub services: Services,
    counters: Counters,
    /// The connections that hold rows or wait. A tick looks at the others only now and then.
    unsettled: HashSet<u64>,
    looked_at_all: Instant,
    /// Between [`Assembler::expect_cut`] and the cut: the turns whose detailed part has yet to be written.
    awaiting_cut: Option<Vec<Timing>>,
    /// The connections that have closed meanwhile.
    closed: Vec<u64>,
}

impl Tiers {
    /// A connection that `is_detailed` is not forgotten.
    pub fn tick(&mut self, now: Instant, output: &mut Output, is_detailed: impl Fn(&u64) -> bool) {
        self.unsettled.retain(|id| {
            let connection = self.connections.get_mut(id);
            connection.is_some_and(|light| light.tick(now, output) && !light.is_settled())
        });
        if now - self.looked_at_all >= PIECE {
            self.looked_at_all = now;
            self.connections
                .retain(|id, light| light.tick(now, output) || is_detailed(id));
        }
    }

    pub fn waiting(&self, now: Instant) -> impl Iterator<Item = Waiting<'_>> {
        self.unsettled
            .iter()
            .filter_map(move |id| self.connections.get(id)?.waiting(*id, now))
    }
}

impl Assembler {
    /// From now on, every turn comes to [`Self::time`], whether or not its events come too.
    pub fn use_tiers(&mut self) {
        self.tiers.get_or_insert_default();
    }

    /// Gives the counter in which the source may count the connection's next turns, in place of telling of each. Zero takes one back.
    pub fn time(&mut self, timing: &Timing) -> Option<u8> {
        let tiers = self.tiers.as_mut()?;
        match (
            &mut tiers.awaiting_cut,
            tiers.connections.get_mut(&timing.connection),
        ) {
            (Some(awaiting), _) if timing.detail == Detail::Cut => awaiting.push(*timing),
            (_, Some(connection)) => {
                connection.take(timing, &mut self.output);
                if !connection.is_settled() {
                    tiers.unsettled.insert(timing.connection);
                }
                let findings = connection.opening.findings();
                return match findings.is_none_or(|findings| findings.can_be_counted()) {
                    true => tiers.counters.of(&connection.service, timing.server_port),
                    false => Some(0),
                };
            }
            (_, None) => self.overflow.events += 1,
        }
        None
    }

    /// Those to read before the second ends.
    pub fn counters(&self) -> Vec<Counter> {
        self.tiers
            .as_ref()
            .map_or_else(Vec::new, |tiers| tiers.counters.in_use())
    }

    pub fn add_counts(&mut self, counter: u8, counts: &[Counted]) {
        self.tiers
            .iter()
            .for_each(|tiers| tiers.counters.add(counter, counts));
    }

    /// Writes the rows of busy services, whose weights are known only now. Call it once a second.
    pub fn end_second(&mut self) -> Second {
        let Some(tiers) = &mut self.tiers else {
            return Second::default();
        };
        let second = tiers
            .services
            .end_second(tiers.connections.len(), &mut self.output);
        tiers.counters.end_second();
        second
    }

    /// Whether [`Self::cut_detail`] would cut an RPC short.
    pub fn has_detail_in_progress(&self, now: Instant) -> bool {
        self.has_detail_from(now, now)
    }

    /// The same, leaving out the calls that began after `until`. A busy connection always has some open.
    pub fn has_detail_from(&self, until: Instant, now: Instant) -> bool {
        self.connections
            .values()
            .any(|connection| match &self.inspection {
                Some(inspection) if connection.opening.has_calls() => {
                    inspection.has_call_from(connection, until, now)
                }
                _ => connection.is_in_progress(now),
            })
    }

    /// The source has stopped giving events for its detailed turns. Some may be on their way still.
    pub fn expect_cut(&mut self) {
        if let Some(tiers) = &mut self.tiers {
            tiers.awaiting_cut.get_or_insert_default();
        }
    }

    /// All are in. Writes the detailed turns as they stood at `now`, and leaves the rest of each to the light tier.
    pub fn cut_detail(&mut self, now: Instant) {
        let Some(tiers) = &mut self.tiers else { return };
        for (id, mut detailed) in self.connections.drain() {
            self.output.is_cutting = tiers.connections.contains_key(&id);
            let Some(light) = tiers.connections.get_mut(&id) else {
                detailed.stop(now, &mut self.output);
                continue;
            };
            let written = detailed.cut(now, &mut self.output);
            if let Some(record) = detailed.at_rest.take() {
                light.rest(record);
            }
            tiers.unsettled.insert(id);
            let Some(written) = written else { continue };
            let mut earlier = mem::replace(&mut light.stitcher, mem::take(&mut detailed.stitcher));
            self.output
                .whole
                .iter_mut()
                .for_each(|whole| earlier.finish(whole));
            (light.written, light.overlap_score) = (Some(written), detailed.overlap_score);
        }
        self.output.is_cutting = false;
        let (awaiting, closed) = (tiers.awaiting_cut.take(), mem::take(&mut tiers.closed));
        for timing in awaiting.iter().flatten() {
            self.time(timing);
        }
        closed.into_iter().for_each(|id| self.close_light(id));
    }

    /// Says whether the event is for a detailed connection too.
    pub(super) fn observe_in_tiers(&mut self, event: &Event<'_>) -> bool {
        let Some(tiers) = &mut self.tiers else {
            return true;
        };
        let has_room = tiers.connections.len() < self.max_connections;
        match (tiers.connections.entry(event.connection), event.kind) {
            (Entry::Vacant(entry), EventKind::Open(endpoints)) if has_room => {
                let service = tiers.services.of(endpoints, None);
                let opening = self.places.opening(endpoints);
                entry.insert(Box::new(light::Connection::new(
                    *endpoints, service, opening, event.at,
                )));
            }
            (Entry::Vacant(_), EventKind::Open(_)) => self.overflow.connections += 1,
            (Entry::Vacant(_), _) => self.overflow.events += 1,
            (Entry::Occupied(mut entry), EventKind::Open(_)) => entry.get_mut().heard_at = event.at,
            (Entry::Occupied(mut entry), EventKind::Owner(owner)) => {
                let light = entry.get_mut();
                light.owner = Some(Arc::clone(owner));
                light.service = tiers.services.of(&light.endpoints, Some(owner));
                if let Some(detailed) = self.connections.get_mut(&event.connection) {
                    (detailed.owner, detailed.service) =
                        (light.owner.clone(), Some(light.service.clone()));
                }
            }
            (Entry::Occupied(_), EventKind::Closed(_))
                if tiers.awaiting_cut.is_some() && event.sampling.weight == 0 =>
            {
                tiers.closed.push(event.connection);
            }
            (Entry::Occupied(_), EventKind::Closed(_)) => {
                self.close_light(event.connection);
                return self.connections.contains_key(&event.connection);
            }
            (Entry::Occupied(_), _) => return self.begin_detail(event.connection, event.at),
        }
        false
    }

    fn close_light(&mut self, id: u64) {
        if let Some(mut light) = self
            .tiers
            .as_mut()
            .and_then(|tiers| tiers.connections.remove(&id))
        {
            light.finish(Sequel::Close, &mut self.output);
        }
    }

    /// Makes a detailed connection from the light tier's, if need be. Says whether there is one.
    pub(super) fn begin_detail(&mut self, id: u64, now: Instant) -> bool {
        let Entry::Vacant(entry) = self.connections.entry(id) else {
            return true;
        };
        let Some(light) = self
            .tiers
            .as_ref()
            .and_then(|tiers| tiers.connections.get(&id))
        else {
            return false;
        };
        let (endpoints, now) = (light.endpoints, now.max(light.heard_at));
        let (path, mut opening) = (
            self.places.path(&endpoints, now),
            self.places.opening(&endpoints),
        );
        opening.take_security(&light.opening);
        let mut detailed = Connection::new(id, Instant::default(), endpoints, path, opening);
        (detailed.owner, detailed.service) = (light.owner.clone(), Some(light.service.clone()));
        detailed.overlap_score = light.overlap_score;
        entry.insert(Box::new(detailed));
        true
    }
}
