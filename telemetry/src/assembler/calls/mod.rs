//! `--inspect`: a row for each call on a connection that carries several at once, and names for the turns of others.
//!
//! ```text
//! Excerpt ─ inspect::Reader ─ Sign ─┬─ Channel ─ Call ─ Writer ─ records
//!                                   └─ Findings, for the turns of either tier
//! ```
//!
//! Excerpts are not events, so that no trace can hold one.

mod call;
mod channel;
mod charge;
mod findings;
mod message;
mod sight;
mod timeline;
mod window;
mod writer;

use std::{cell::Cell, collections::hash_map::Entry, rc::Rc, sync::Arc};

use foldhash::HashMap;

use self::{
    call::Call,
    channel::Channel,
    sight::{Detail, Sight},
    writer::{Identity, Writer},
};
pub(super) use self::{
    findings::{Findings, SharedFindings},
    timeline::Timelines,
};
use super::{
    Assembler, Waiting,
    connection::{Connection, Output},
    turn::QUIET,
};
use crate::{
    inspect::{Catalog, Excerpt, Level, Reader, Sign},
    record::{Kind, Role},
    units::{Instant, Seq, Span},
};

/// HPACK's tables and a hello cannot be read again, so they outlast an idle connection's other state.
const FORGET: Span = Span::secs(60 * 60);

pub(super) struct Inspection {
    connections: HashMap<u64, Box<Inspected>>,
    shared: Shared,
}

/// What all inspected connections use.
struct Shared {
    level: Level,
    sampler: Box<dyn Fn(Seq) -> u32>,
    catalog: Catalog,
    held_bytes: Rc<Cell<usize>>,
    signs: Vec<Sign>,
}

struct Inspected {
    identity: Identity,
    reader: Reader,
    channel: Option<Box<Channel>>,
    heard_at: Instant,
}

impl Inspected {
    /// Runs `work` on its calls, if it has had any frames.
    fn with_calls(
        &mut self,
        (shared, detailed, output): Surroundings<'_>,
        work: impl FnOnce(&mut Channel, &mut Writer<'_>),
    ) {
        let Some(channel) = &mut self.channel else {
            return;
        };
        let mut findings = self.identity.findings.borrow_mut();
        if let Some(connection) = detailed {
            findings.min_rtt = connection.path.minimum().or(findings.min_rtt);
            findings.ended = findings.ended.or(connection.closure.ended(connection.now));
        }
        let sight = Sight {
            role: self.identity.endpoints.role,
            min_rtt: findings.min_rtt,
            detail: detailed.and_then(Detail::of),
        };
        drop(findings);
        let (identity, catalog, sampler) = (&self.identity, &mut shared.catalog, &*shared.sampler);
        work(
            channel,
            &mut Writer {
                identity,
                sight,
                catalog,
                sampler,
                output,
            },
        );
    }

    /// Takes in what the reader has found.
    fn take_signs(
        &mut self,
        shared: &mut Shared,
        mut detailed: Option<&mut Connection>,
        output: &mut Output,
    ) {
        let mut signs = std::mem::take(&mut shared.signs);
        self.identity.findings.borrow_mut().has_calls |=
            signs.iter().any(|sign| matches!(sign, Sign::Calls));
        let flow = detailed
            .as_mut()
            .and_then(|connection| connection.flow.as_mut());
        if let Some(flow) = flow.filter(|_| self.identity.findings.borrow().has_calls) {
            flow.timelines
                .get_or_insert_with(|| Timelines::new(self.heard_at).into());
        }
        for sign in signs.drain(..) {
            let new_channel = || Channel::new(self.reader.is_http2()).into();
            match sign {
                Sign::Calls => self.channel.get_or_insert_with(new_channel).forget_turns(),
                Sign::Switch => self.channel = None,
                Sign::Lost => {
                    let now = self.heard_at;
                    self.with_calls((shared, detailed.as_deref(), output), |channel, writer| {
                        channel.abandon(now, writer)
                    });
                    (self.channel, self.identity.findings.borrow_mut().has_calls) = (None, false);
                }
                Sign::Sealing(sealing) => self.identity.findings.borrow_mut().sealing = sealing,
                Sign::Joined => self.channel.get_or_insert_with(new_channel).lose_count(),
                Sign::Gap => self.channel.get_or_insert_with(new_channel).note_gap(),
                Sign::Frame(frame) => {
                    self.channel.get_or_insert_with(new_channel);
                    self.with_calls((shared, detailed.as_deref(), output), |channel, writer| {
                        // What is sent after a client has left answers nobody.
                        let ended = writer
                            .identity
                            .findings
                            .borrow()
                            .ended
                            .filter(|_| channel.is_http2);
                        if !ended.is_some_and(|(by, at)| {
                            by == Role::Client && frame.from == Role::Server && frame.first_at > at
                        }) {
                            channel.take(&frame, writer);
                        }
                    });
                }
            }
        }
        shared.signs = signs;
    }

    /// Its calls that are RPCs, and have yet to end.
    fn open_calls(&self, now: Instant) -> impl Iterator<Item = &Call> {
        let channel = self
            .channel
            .as_ref()
            .filter(|_| self.identity.findings.borrow().has_calls);
        let calls = channel.into_iter().flat_map(|channel| channel.calls());
        calls.filter(move |call| call.weight > 0 && call.kind(now) == Kind::Rpc)
    }
}

type Surroundings<'a> = (&'a mut Shared, Option<&'a Connection>, &'a mut Output);

impl Inspection {
    /// An event of a connection with calls may have brought an ACK.
    pub fn follow(&mut self, connection: &Connection, output: &mut Output) {
        if let Some(inspected) = self.connections.get_mut(&connection.id) {
            let surroundings = (&mut self.shared, Some(connection), output);
            inspected.with_calls(surroundings, |channel, writer| {
                channel.note_acks(connection.now, writer)
            });
        }
    }

    pub fn forget(&mut self, connection: u64) {
        self.connections.remove(&connection);
    }

    pub fn latest_endpoint(&self, connection: u64) -> Option<&Arc<str>> {
        let channel = self.connections.get(&connection)?.channel.as_ref()?;
        channel.calls().next_back()?.names.endpoint.as_ref()
    }

    pub fn waiting(&self, now: Instant) -> impl Iterator<Item = Waiting<'_>> {
        self.connections.values().flat_map(move |inspected| {
            let waiting = inspected
                .open_calls(now)
                .filter(move |call| now - call.began > QUIET);
            waiting.map(move |call| Waiting {
                endpoints: &inspected.identity.endpoints,
                owner: inspected.identity.owner.as_ref(),
                endpoint: call.names.endpoint.as_ref(),
                connection: inspected.identity.connection,
                weight: call.weight,
                waited: now - call.began,
            })
        })
    }

    /// Whether a call is open that began in detail, before `until`.
    pub fn has_call_from(&self, connection: &Connection, until: Instant, now: Instant) -> bool {
        let known = self
            .connections
            .get(&connection.id)
            .zip(Detail::of(connection));
        known.is_some_and(|(inspected, detail)| {
            inspected
                .open_calls(now)
                .any(|call| (detail.timelines.since..until).contains(&call.began))
        })
    }
}

impl Assembler {
    /// From now on, takes excerpts. `sampler` gives the weight of the call whose request starts at a number, or zero to leave it out.
    pub fn use_inspection(&mut self, level: Level, sampler: impl Fn(Seq) -> u32 + 'static) {
        self.inspection = (level != Level::None).then(|| Inspection {
            connections: HashMap::default(),
            shared: Shared {
                level,
                sampler: Box::new(sampler),
                catalog: Catalog::default(),
                held_bytes: Rc::default(),
                signs: Vec::new(),
            },
        });
    }

    pub fn inspect(&mut self, excerpt: Excerpt<'_>) {
        let id = excerpt.connection;
        let Some(Inspection {
            connections,
            shared,
        }) = &mut self.inspection
        else {
            return;
        };
        let has_room = connections.len() < self.max_connections;
        if let Entry::Vacant(entry) = connections.entry(id) {
            let light = self
                .tiers
                .as_ref()
                .and_then(|tiers| tiers.connections.get(&id));
            let endpoints = light
                .map(|light| light.endpoints)
                .or_else(|| Some(self.connections.get(&id)?.endpoints));
            let Some(endpoints) = endpoints.filter(|_| has_room) else {
                return;
            };
            entry.insert(Box::new(Inspected {
                identity: Identity {
                    connection: id,
                    endpoints,
                    owner: None,
                    service: None,
                    findings: Rc::default(),
                },
                reader: Reader::new(shared.level, endpoints.midstream, &shared.held_bytes),
                channel: None,
                heard_at: excerpt.at,
            }));
            self.share_findings(id);
        }
        let Some(Inspection {
            connections,
            shared,
        }) = &mut self.inspection
        else {
            return;
        };
        let Some(inspected) = connections.get_mut(&id) else {
            return;
        };
        let role = inspected.identity.endpoints.role;
        inspected.heard_at = inspected.heard_at.max(excerpt.at);
        inspected.reader.read(
            if excerpt.is_sent { role } else { role.other() },
            excerpt,
            &mut shared.signs,
        );
        if !shared.signs.is_empty() {
            inspected.take_signs(
                shared,
                self.connections.get_mut(&id).map(Box::as_mut),
                &mut self.output,
            );
        }
    }

    /// Has the tiers and the inspection learn what the other knows of a connection.
    pub(super) fn share_findings(&mut self, id: u64) {
        let inspected = self
            .inspection
            .as_mut()
            .and_then(|inspection| inspection.connections.get_mut(&id));
        let Some(Inspected { identity, .. }) = inspected.map(Box::as_mut) else {
            return;
        };
        let mut owner = None;
        if let Some(detailed) = self.connections.get_mut(&id) {
            (detailed.opening.findings, owner) =
                (Some(Rc::clone(&identity.findings)), detailed.owner.clone());
        }
        if let Some(light) = self
            .tiers
            .as_mut()
            .and_then(|tiers| tiers.connections.get_mut(&id))
        {
            (light.opening.findings, owner) =
                (Some(Rc::clone(&identity.findings)), light.owner.clone());
            identity.service = Some(Rc::clone(&light.service));
        }
        identity.owner = owner.or(identity.owner.take());
    }

    pub(super) fn close_calls(&mut self, id: u64, now: Instant) {
        let Some(Inspection {
            connections,
            shared,
        }) = &mut self.inspection
        else {
            return;
        };
        let Some(mut inspected) = connections.remove(&id) else {
            return;
        };
        inspected.reader.tick(Instant(u64::MAX), &mut shared.signs);
        inspected.take_signs(
            shared,
            self.connections.get_mut(&id).map(Box::as_mut),
            &mut self.output,
        );
        let detailed = self.connections.get(&id).map(Box::as_ref);
        inspected.with_calls((shared, detailed, &mut self.output), |channel, writer| {
            let ended = writer.identity.findings.borrow().ended;
            channel.close(ended.map_or((None, now), |(by, at)| (Some(by), at)), writer);
        });
    }

    /// With `is_last`, writes every call as it stands.
    pub(super) fn tick_calls(&mut self, now: Instant, is_last: bool) {
        let Some(Inspection {
            connections,
            shared,
        }) = &mut self.inspection
        else {
            return;
        };
        shared.catalog.tick(now);
        let (first_row, mut ended) = (self.output.records.len(), Vec::new());
        connections.retain(|&id, inspected| {
            inspected.reader.tick(
                if is_last { Instant(u64::MAX) } else { now },
                &mut shared.signs,
            );
            if !shared.signs.is_empty() {
                inspected.take_signs(
                    shared,
                    self.connections.get_mut(&id).map(Box::as_mut),
                    &mut self.output,
                );
            }
            let is_known = Rc::strong_count(&inspected.identity.findings) > 1;
            let is_worth_keeping =
                inspected.reader.has_context() && now - inspected.heard_at < FORGET;
            let is_kept = !is_last && (is_known || is_worth_keeping);
            let detailed = self.connections.get(&id).map(Box::as_ref);
            let mut has_ended = false;
            inspected.with_calls((shared, detailed, &mut self.output), |channel, writer| {
                let ending = writer
                    .identity
                    .findings
                    .borrow()
                    .ended
                    .filter(|_| channel.is_http2);
                has_ended = ending.is_some_and(|(_, at)| is_last || now - at > QUIET);
                match is_kept {
                    _ if has_ended => ended.push(id),
                    true => channel.tick(now, writer),
                    false => channel.stop_all(now, writer),
                }
            });
            is_kept || has_ended
        });
        ended.into_iter().for_each(|id| self.close_calls(id, now));
        self.output.records[first_row..].sort_by_key(|record| record.connection);
    }
}
