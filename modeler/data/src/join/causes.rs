//! The causes of a joined RPC: what either end knew, granted anew from the joined budget.

use narrows_telemetry::{
    budget::{Constraint, Phase},
    cause::{Cause, Causes, FIRST_RULES_VERSION, word},
    schema,
};
use polars_core::prelude::{Column, DataFrame};

use crate::{
    causes,
    rows::{Budgets, CauseTimes},
    table::{self, Cells},
};

/// `joined` has the joined budget, and as yet the server's causes.
pub fn combine(joined: &mut DataFrame, clients: &DataFrame) {
    let (budgets, at_server, at_client) = (
        Budgets::of(joined),
        CauseTimes::of(joined),
        CauseTimes::of(clients),
    );
    if !budgets.is_present() {
        return;
    }
    let clients_pauses = Cells::of(
        clients,
        &Constraint::Application.phase_column(Phase::Request),
    );
    let derive = |pair: usize| {
        let claim = |cause: Cause| match cause {
            // A receiver only guesses at a pause. The server's own have its thread's causes.
            Cause::PeerPause => clients_pauses.number(pair).unwrap_or_default(),
            Cause::Unknown => 0.0,
            _ => at_server.part(pair, cause).max(at_client.part(pair, cause)),
        };
        budgets.causes(pair, Causes(Cause::ALL.map(|cause| claim(cause) as u64)))
    };
    let columns = causes::columns(joined.height(), derive);
    let evidence = evidence(Cells::new(&columns[0]), joined, clients);
    for column in columns.into_iter().chain(evidence) {
        table::set(joined, column);
    }
}

/// The evidence of whichever end led with the same cause, and says more of it.
fn evidence(named: Cells<'_>, servers: &DataFrame, clients: &DataFrame) -> Vec<Column> {
    let [end_name, subject_name, value_name] = schema::EVIDENCE;
    if !table::has(servers, end_name) && !table::has(clients, end_name) {
        return Vec::new();
    }
    let ends = [clients, servers].map(|end| {
        [schema::CAUSE, end_name, subject_name, value_name].map(|name| Cells::of(end, name))
    });
    let [rules, lost_syns] =
        [schema::RULES, &Cause::SynLoss.column()].map(|name| Cells::of(servers, name));
    let best = |pair: usize| {
        let agreeing = ends
            .iter()
            .filter(|[cause, ..]| cause.text(pair) == named.text(pair));
        let known = agreeing
            .map(|[_, end, subject, value]| (end.text(pair), subject.text(pair), value.int(pair)));
        let best = known.max_by_key(|(end, subject, value)| {
            (value.is_some(), subject.is_some(), end.is_some())
        });
        let (end, subject, value) = best.unwrap_or_default();
        let saw_one_syn = named.text(pair) == Some(Cause::SynLoss.name())
            && lost_syns.int(pair) == Some(0)
            && rules.int(pair) >= Some(FIRST_RULES_VERSION.into());
        (
            end,
            if saw_one_syn {
                Some(word::SYN)
            } else {
                subject
            },
            value,
        )
    };
    let all: Vec<_> = (0..servers.height()).map(best).collect();
    vec![
        table::texts(end_name, all.iter().map(|&(end, ..)| end)),
        table::texts(subject_name, all.iter().map(|&(_, subject, _)| subject)),
        table::ints(value_name, all.iter().map(|&(.., value)| value)),
    ]
}
