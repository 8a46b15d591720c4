//! What `narrows explain --slowest N` prints.

use narrows_analysis::explain::{Listed, Slowest};
use narrows_data::format::{count, quantity};

use super::layout;

pub const HEADS: [&str; 5] = ["Id", "Began", "Service", "Took", "Waited for"];

pub fn title(slowest: &Slowest) -> String {
    format!(
        "The {} slowest of {} rows",
        count(slowest.slowest.len() as f64),
        count(slowest.rows as f64)
    )
}

pub fn cells(listed: &Listed) -> [String; 5] {
    let at = &listed.waited_at;
    let place = if at.depth == 0 {
        String::new()
    } else {
        format!(" at {}", at.name)
    };
    let failure = at.outcome.as_ref().map(|outcome| format!(", {outcome}"));
    [
        listed.id.clone().unwrap_or_default(),
        listed.start.clone().unwrap_or_default(),
        listed.name.to_string(),
        quantity("_us", listed.latency_us),
        format!("{}{place}{}", at.cause, failure.unwrap_or_default()),
    ]
}

pub fn lines(slowest: &Slowest) -> Vec<String> {
    let mut lines = vec![
        title(slowest) + ". `narrows explain --id` tells each one's story.",
        String::new(),
    ];
    lines.extend(layout::columns(
        HEADS,
        slowest.slowest.iter().map(cells),
        3..4,
    ));
    lines
}
