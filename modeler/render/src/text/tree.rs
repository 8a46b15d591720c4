//! What `narrows fleet` prints.

use narrows_analysis::fleet::{Fleet, Node};
use narrows_data::format::{number, percent};

pub fn lines(fleet: &Fleet) -> Vec<String> {
    let mut lines = vec![
        format!(
            "Blobs that branch at a small distance are alike in {}.",
            fleet.metrics.join(", ")
        ),
        String::new(),
    ];
    draw(&fleet.tree, "", "", &mut lines);
    lines
}

/// `lead` starts the node's own line, and `indent` the lines below it.
fn draw(node: &Node, lead: &str, indent: &str, lines: &mut Vec<String>) {
    match node {
        Node::Leaf {
            model,
            blob,
            constraint,
            share,
            latency,
        } => {
            let latency = latency
                .as_ref()
                .map(|latency| format!("; {latency}"))
                .unwrap_or_default();
            lines.push(format!(
                "{lead}{model}, blob {blob}: {constraint} ({}{latency})",
                percent(*share)
            ));
        }
        Node::Branch { distance, children } => {
            lines.push(format!("{lead}{}", number(*distance)));
            draw(
                &children[0],
                &format!("{indent}├─ "),
                &format!("{indent}│  "),
                lines,
            );
            draw(
                &children[1],
                &format!("{indent}└─ "),
                &format!("{indent}   "),
                lines,
            );
        }
    }
}
