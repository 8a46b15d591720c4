//! What the light tier knows of a turn, and how that turn ended.

use crate::{
    assembler::{
        farewell::{MAX_GOODBYE, MAX_LAST_WORDS},
        faults::HOPELESS_HOLE,
        path::ACK_TIMER,
        rows::Ending,
        shape::{self, MAX_ALERT, Security},
        turn::QUIET,
    },
    budget::{Budget, Constraint},
    record::{Outcome, Role},
    units::{Instant, Seq, Span},
};

/// It takes more repeats than this to show a policer or a black hole, which only the detailed tier can tell from plain loss.
const FEW_REPEATS: u16 = 3;

/// One turn, timed from its segments. A turn that a sweep has found may come again, with more.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub connection: u64,
    pub turn: u32,
    pub at: Instant,
    pub occasion: Occasion,
    pub server_port: u16,
    /// How many turns it stands for. Zero if it is told of only because it may be set-up.
    pub weight: u32,
    pub detail: Detail,

    /// The request's first and last segment. For a greeting or a connect, when the wait began.
    pub began: Instant,
    pub asked: Instant,
    /// The response's first and last segment.
    pub response: Option<(Instant, Instant)>,
    /// When a server got an ACK of all that it had sent, and whether that was of one segment.
    pub ack: Option<(Instant, bool)>,
    /// That ACK came on a FIN or a RST.
    pub ack_came_with_end: bool,
    /// Who sent the connection's first FIN or RST, and when.
    pub ended: Option<(Role, Instant)>,
    pub reset_by: Option<Role>,
    pub request_seq: Seq,
    pub response_seq: Seq,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub first_segment: u64,
    /// How many segments were sent again or filled a hole, and the long silences before them.
    pub repeats: u16,
    pub stalled: Span,
    pub hole: Option<Hole>,
    /// What a server has yet to send, or a client to read.
    pub backlog: u64,
    /// How long the connection's handshake took.
    pub connect: Option<Span>,
    pub min_rtt: Option<Span>,
    pub is_connecting: bool,
    pub overlapped: bool,
    /// These bytes came after a long silence, and are no part of the answer.
    pub follows_silence: bool,
}

/// Why a turn is told of now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Occasion {
    /// Another request began, with a segment of this length.
    NextRequest(u64),
    #[default]
    Close,
    /// It has been answered, and is silent.
    AtRest,
    InProgress,
    /// It is in progress, and its end may never be seen.
    LastLook,
}

/// The incoming message lacks bytes before some that have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hole {
    Plain,
    /// It lacks a full segment's worth, and none has ever come.
    OfLargerSegment,
}

/// Whether the detailed tier has the turn too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    None,
    Whole,
    /// Only until [`Assembler::cut_detail`](crate::assembler::Assembler::cut_detail).
    Cut,
}

/// What the turn's connection has shown.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub role: Role,
    pub security: Security,
    /// A client that hangs up sooner than this has not given up on anything.
    pub least_wait: Span,
    pub follows_rpc: bool,
}

impl Timing {
    pub fn is_in_progress(&self) -> bool {
        matches!(self.occasion, Occasion::InProgress | Occasion::LastLook)
    }

    /// The client has kept sending, and expects nothing back.
    pub(super) fn is_one_way(&self) -> bool {
        self.response.is_none()
            && self.hole.is_none()
            && self.asked - self.began > QUIET + self.stalled
    }

    /// The time that it surely waited for lost packets.
    pub(super) fn lost(&self, role: Role) -> Span {
        // A full listen queue drops a first request too.
        let may_be_overflow = role == Role::Client && self.turn == 0;
        match self.response.is_some() && self.repeats <= FEW_REPEATS && !may_be_overflow {
            true => self.stalled,
            false => Span::ZERO,
        }
    }

    /// Since when it has waited for a segment that is too large for the path, if that is plain by `end`.
    pub(super) fn stuck_since(&self, role: Role, end: Instant) -> Option<Instant> {
        let since = match (role, self.response) {
            (Role::Client, Some((_, moved))) => moved,
            (Role::Server, None) => self.asked,
            _ => return None,
        };
        (self.hole == Some(Hole::OfLargerSegment) && end - since > HOPELESS_HOLE).then_some(since)
    }

    /// Its phases from `start` to `end`. Of what they waited for, only the time that was `lost` is known.
    pub(super) fn budget(&self, start: Instant, end: Instant, mut lost: Span) -> Budget {
        let lacks_request = self.hole.is_some() && self.response.is_none();
        let asked = match self.is_connecting || lacks_request {
            true => end,
            false => self.asked.clamp(start, end),
        };
        let answered = self.response.map_or(end, |(at, _)| at.clamp(asked, end));
        let phases = [
            (asked - start, true),
            (answered - asked, false),
            (end - answered, true),
        ];
        Budget::round(&phases.map(|(span, is_transfer)| {
            let mut parts = [Span::ZERO; Constraint::COUNT];
            let loss = if is_transfer {
                lost.min(span)
            } else {
                Span::ZERO
            };
            lost = lost - loss;
            (
                parts[Constraint::Loss as usize],
                parts[Constraint::Unknown as usize],
            ) = (loss, span - loss);
            parts
        }))
    }

    /// When the response's last byte reached the client, or else now.
    pub(super) fn delivered_at(&self, role: Role) -> Instant {
        let Some((_, moved)) = self.response.filter(|_| !self.is_in_progress()) else {
            return self.at;
        };
        let soonest = moved + self.min_rtt.unwrap_or_default();
        // A client may hold the ACK of one segment until its timer fires, or until it closes.
        let was_held = |at: Instant| at - soonest >= ACK_TIMER || self.ack_came_with_end;
        match (role, self.ack) {
            (Role::Client, _) => moved,
            (_, Some((at, is_lone))) if !(is_lone && was_held(at)) => at,
            _ => soonest.min(self.at),
        }
    }

    /// How and when it ended. `None` for a farewell. `docs/latency.md` gives the rules.
    pub(super) fn ending(&self, context: Context) -> Option<(Ending, Instant)> {
        let delivered = (Ending::COMPLETE, self.delivered_at(context.role));
        let (ended_by, ended_at) = self.ended.unzip();
        let ended_at = ended_at.unwrap_or(self.at);
        let failure = |outcome: Outcome| match ended_by {
            Some(Role::Server) => Some((Ending::of(outcome), ended_at)),
            _ => Some((Ending::given_up(outcome), ended_at)),
        };
        match self.occasion {
            _ if self.ended.is_some() && self.is_farewell(context) => None,
            Occasion::Close if self.is_connecting => failure(Outcome::ConnectFailed),
            Occasion::NextRequest(len)
                if self.overlapped && shape::is_alert(len) && context.security == Security::Tls =>
            {
                Some((Ending::given_up(Outcome::Reset), self.at))
            }
            Occasion::InProgress | Occasion::LastLook => Some((Ending::of(Outcome::Open), self.at)),
            Occasion::NextRequest(_) if self.response.is_none() => {
                Some((Ending::STREAM, self.asked))
            }
            Occasion::NextRequest(_) | Occasion::AtRest => Some(delivered),
            Occasion::Close => match self.response {
                None if self.is_one_way() || self.hung_up_at_once(context) => {
                    Some((Ending::STREAM, self.asked))
                }
                None => failure(Outcome::Unanswered),
                Some(_) if self.is_only_dismissed(context) => failure(Outcome::Unanswered),
                Some(_) if self.is_whole(context.role) => Some(delivered),
                Some((answered, _)) if answered > ended_at => failure(Outcome::Unanswered),
                Some(_) => failure(Outcome::Reset),
            },
        }
    }

    fn hung_up_at_once(&self, context: Context) -> bool {
        self.ended
            .is_some_and(|(by, at)| by == Role::Client && at - self.asked < context.least_wait)
    }

    fn is_only_dismissed(&self, context: Context) -> bool {
        context.security == Security::Tls && shape::is_dismissal(self.response_bytes)
    }

    fn is_whole(&self, role: Role) -> bool {
        let is_taken = self.backlog <= MAX_ALERT + 1;
        match (role, self.reset_by) {
            (Role::Client, _) if self.hole.is_some() => false,
            (_, Some(Role::Server)) if self.ended.is_none_or(|(by, _)| by == Role::Server) => false,
            // An alert after the response is often refused.
            (Role::Server, Some(_)) => {
                is_taken && (self.ack.is_some() || self.ended_after_response())
            }
            (Role::Server, None) => is_taken && self.ended.is_some(),
            (Role::Client, Some(_)) => is_taken && self.ended_after_response(),
            (Role::Client, None) => self.ended.is_some(),
        }
    }

    /// Whether the response began before the connection's end, and paused for no long time after.
    fn ended_after_response(&self) -> bool {
        const ALERT_DELAY: Span = Span::millis(10);
        let times = self.response.zip(self.ended);
        times.is_some_and(|((answered, moved), (_, at))| answered <= at && moved - at < ALERT_DELAY)
    }

    fn is_farewell(&self, context: Context) -> bool {
        let (request, response) = (self.request_bytes, self.response_bytes);
        let says_goodbye = match context.security {
            _ if request <= MAX_GOODBYE && response == 0 => true,
            Security::Plain => false,
            Security::Unsure => shape::is_alert(request) && (response == 0 || response == request),
            Security::Tls => request <= MAX_LAST_WORDS && response <= MAX_ALERT,
        };
        let is_prompt =
            shape::is_alert(request) || self.hung_up_at_once(context) || request <= MAX_GOODBYE;
        says_goodbye && is_prompt && request > 0 && context.follows_rpc
    }
}
