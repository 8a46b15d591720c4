//! Which busy services' RPCs the source counts by itself, with no [`Timing`](super::Timing) for each.

use std::rc::Rc;

use super::{buckets::Bucket, service::SharedService};
use crate::record::SizeClass;

pub const MAX_COUNTERS: usize = 31;

/// A service loses its counter after this many quiet seconds, or this many with no RPC: the light tier may be taking turns.
const QUIET_SECS: u32 = 3;
const IDLE_SECS: u32 = 20;

/// So many complete RPCs of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counted {
    pub size: SizeClass,
    pub latency: Bucket,
    pub rpcs: u32,
}

/// What the source must know of a counter at the end of a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// From 1.
    pub number: u8,
    pub server_port: u16,
    /// RPCs from this latency up are wanted one by one.
    pub slow_from_us: u64,
    /// No connection is to count in it any more. A second later it is read for the last time.
    pub is_leaving: bool,
    pub is_given_up: bool,
}

#[derive(Debug)]
struct Holder {
    service: SharedService,
    server_port: u16,
    quiet_secs: u32,
}

#[derive(Debug, Default)]
pub(in crate::assembler) struct Counters([Option<Holder>; MAX_COUNTERS]);

impl Counters {
    /// A busy service's, which it is given if there is one to spare.
    pub fn of(&mut self, service: &SharedService, server_port: u16) -> Option<u8> {
        let mut own = service.borrow_mut();
        if own.counter.is_none() && own.pools() {
            let index = self.0.iter().position(Option::is_none)?;
            self.0[index] = Some(Holder {
                service: Rc::clone(service),
                server_port,
                quiet_secs: 0,
            });
            own.counter = Some(index as u8 + 1);
        }
        own.counter.filter(|&number| {
            self.holder(number)
                .is_some_and(|holder| holder.quiet_secs < QUIET_SECS)
        })
    }

    fn holder(&self, number: u8) -> Option<&Holder> {
        self.0.get(usize::from(number).checked_sub(1)?)?.as_ref()
    }

    pub fn in_use(&self) -> Vec<Counter> {
        let counter = |number: u8| {
            let holder = self.holder(number)?;
            Some(Counter {
                number,
                server_port: holder.server_port,
                slow_from_us: holder.service.borrow().slow_from_us(),
                is_leaving: holder.quiet_secs == QUIET_SECS,
                is_given_up: holder.quiet_secs > QUIET_SECS,
            })
        };
        (1..=MAX_COUNTERS as u8).filter_map(counter).collect()
    }

    pub fn add(&self, number: u8, counts: &[Counted]) {
        if let Some(holder) = self.holder(number) {
            let mut service = holder.service.borrow_mut();
            counts
                .iter()
                .for_each(|&counted| service.add_counts(counted));
        }
    }

    /// Call it once each service knows whether it was busy.
    pub fn end_second(&mut self) {
        for slot in &mut self.0 {
            if let Some(holder) = slot.take_if(|holder| holder.quiet_secs > QUIET_SECS) {
                holder.service.borrow_mut().counter = None;
            }
            let Some(holder) = slot else { continue };
            let service = holder.service.borrow();
            holder.quiet_secs = match service.idle_secs {
                _ if holder.quiet_secs == QUIET_SECS => QUIET_SECS + 1,
                _ if service.is_busy => 0,
                1..IDLE_SECS => holder.quiet_secs,
                _ => holder.quiet_secs + 1,
            };
        }
    }
}
