//! Where each blob's time goes (thesis, Figure 5.8).

use narrows_analysis::totals::Totals;
use narrows_data::{format::Unit, table::Cells};
use narrows_telemetry::budget::Constraint;

use crate::report::{
    chart::{Axis, Bar, Chart},
    page::Figure,
    paint::Paint,
    scene::Scene,
};

/// In the order in which a response meets them. Only a joined row can tell the network's part of an RTT from the client's.
const DELAYS: [(&str, &str); 10] = [
    ("Unread request", "receive_queue_latency_us"),
    ("Service", "service_time_us"),
    ("Send queue", "tcp_queueing_latency_us"),
    ("Server delay, p95", "server_delay_p95_us"),
    ("Peer's window", "peer_window_latency_us"),
    ("Qdisc", "rate_limit_latency_us"),
    ("Path's RTT", "path_rtt_us"),
    ("Network, p50", "network_delay_p50_us"),
    ("Until the ACK, p50", "rtt_p50_us"),
    ("Client delay, p95", "client_delay_p95_us"),
];

pub fn figures(scene: &Scene<'_>) -> Vec<Figure> {
    if !scene.data.columns.are_records {
        return Vec::new();
    }
    let totals: Vec<(String, &Totals)> = scene
        .blobs()
        .map(|(blob, part)| (part.name.clone(), &blob.totals))
        .collect();
    let is_measured =
        |(_, column): &(&str, &str)| !Cells::of(scene.data.table, column).is_all_null();
    let delays = || DELAYS.into_iter().filter(is_measured);
    let medians = scene.blobs().filter_map(|(_, part)| {
        let median = |(_, column): (&str, &str)| {
            let median = scene
                .values(column, &part.rows)
                .map(|values| values.quantile(0.5));
            median.filter(|&median| median > 0.0).unwrap_or(f64::NAN)
        };
        Bar::new(&part.name, &part.paint, delays().map(median))
    });
    let parts: Vec<Bar> = medians.collect();
    let breakdown = (!parts.is_empty()).then(|| Chart::Bars {
        axis: Axis::new("Median delay", Some(Unit::Micros)).log(),
        labels: delays().map(|(label, _)| label.to_owned()).collect(),
        parts,
    });
    vec![
        Figure::with_views(
            "Delay breakdown",
            "The delays on a response's way, from the server through the network to the client. \
             The time until the ACK is the network's and the receiver's together. One that is zero or was not measured has no dot.",
            breakdown.map(|chart| (String::new(), chart)),
        ),
        budgets("Time budget", &totals),
    ]
}

/// A bar for each set of rows, split by constraint.
pub fn budgets(title: &str, sets: &[(String, &Totals)]) -> Figure {
    type Size = fn(&Totals) -> f64;
    fn micros(totals: &Totals) -> f64 {
        1e6 * totals.seconds.unwrap_or_default()
    }
    let views: [(&str, Axis, Size); 3] = [
        ("Share", Axis::share("Share of its time"), |_| 1.0),
        (
            "Mean",
            Axis::new("Mean time of one RPC", Some(Unit::Micros)),
            |totals| micros(totals) / totals.weight,
        ),
        (
            "Total",
            Axis::new("Time of all its RPCs", Some(Unit::Micros)),
            micros,
        ),
    ];
    let view = |(name, axis, size): (&str, Axis, Size)| {
        let part = |constraint: Constraint| {
            let values = sets.iter().map(|(_, totals)| {
                let share = totals.time_by_constraint.get(constraint.name());
                share.map_or(0.0, |share| share * size(totals))
            });
            Bar::new(constraint.name(), &Paint::constraint(constraint), values)
        };
        let parts: Vec<Bar> = Constraint::ALL.into_iter().filter_map(part).collect();
        let labels = sets.iter().map(|(label, _)| label.clone()).collect();
        (!parts.is_empty()).then(|| {
            (
                name.to_owned(),
                Chart::Bars {
                    axis,
                    labels,
                    parts,
                },
            )
        })
    };
    Figure::with_views(
        title,
        "Each instant of an RPC is charged to one constraint.",
        views.into_iter().filter_map(view),
    )
}
