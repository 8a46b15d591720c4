//! Names a connection's calls, and hands their rows to the output.

use std::sync::Arc;

use super::{call::Call, findings::SharedFindings, sight::Sight};
use crate::{
    assembler::{connection::Output, light::SharedService, rows::Ending},
    event::{Endpoints, Owner},
    inspect::{Catalog, Frame, Head, Status},
    record::{Flags, Outcome, Record, Role},
    units::Seq,
};

/// What a connection's rows have in common. It is kept while the tiers forget an idle connection.
pub(super) struct Identity {
    pub connection: u64,
    pub endpoints: Endpoints,
    pub owner: Option<Arc<Owner>>,
    pub service: Option<SharedService>,
    pub findings: SharedFindings,
}

pub(super) struct Writer<'a> {
    pub identity: &'a Identity,
    pub sight: Sight<'a>,
    pub catalog: &'a mut Catalog,
    pub sampler: &'a dyn Fn(Seq) -> u32,
    pub output: &'a mut Output,
}

impl Writer<'_> {
    pub fn weigh(&self, request_seq: Seq) -> u32 {
        (self.sampler)(request_seq)
    }

    pub fn name(&mut self, call: &mut Call, head: &Head, frame: &Frame) {
        if frame.from == Role::Client && !call.request.has_trailers {
            let port = self.identity.endpoints.server().port();
            call.names.endpoint = head
                .endpoint
                .as_ref()
                .map(|name| self.catalog.admit(port, name, frame.at));
            call.is_grpc = head.is_grpc;
        }
        // Under gRPC, 200 says only that its own status will follow.
        let is_told = |status: &Status| {
            call.is_grpc.or(head.is_grpc) == Some(false) || *status != Status::Http(200)
        };
        call.names.status = head.status.filter(is_told).or(call.names.status);
        let mut findings = self.identity.findings.borrow_mut();
        if let Some(request_seq) = call.request.seq.filter(|_| !findings.has_calls) {
            findings.name(request_seq, &call.names);
        }
    }

    /// Until calls are known to overlap, each is a turn and gets its row as one.
    pub fn write(&mut self, call: &mut Call, (turn, stream): (u32, u32), ending: Ending) {
        let Identity {
            connection,
            endpoints,
            owner,
            service,
            findings,
        } = self.identity;
        if call.weight == 0 || !findings.borrow().has_calls {
            return call.ledger.restart(call.ledger.charged_until);
        }
        let bare = Record {
            turn,
            stream: Some(stream),
            owner: owner.clone(),
            flags: if endpoints.role_guessed {
                Flags::ROLE_GUESSED
            } else {
                Flags::empty()
            },
            dscp: self.sight.detail.and_then(|detail| detail.connection.dscp),
            ..Record::bare(
                *connection,
                *endpoints,
                self.output.unix_us(call.ledger.start),
            )
        };
        let record = call.take_row(ending, self.sight, bare);
        let may_continue = record.outcome == Outcome::Open;
        let unpooled = match service
            .as_ref()
            .filter(|_| record.piece == 0 && !may_continue)
        {
            Some(service) => service.borrow_mut().take_call(record),
            None => Some(record),
        };
        let Some(record) = unpooled else { return };
        if let Some(whole) = &mut self.output.whole {
            call.stitcher.add(&record, may_continue, whole);
        }
        self.output.records.push(record);
    }

    /// No more pieces of the call will come.
    pub fn finish(&mut self, call: &mut Call) {
        self.output
            .whole
            .iter_mut()
            .for_each(|whole| call.stitcher.finish(whole));
    }
}
