//! `narrows fleet`.

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cli::FleetOptions,
    fleet::{self, Node},
    model::Model,
    output,
    present::{self, number, percent},
    report,
};

pub fn run(options: &FleetOptions) -> Result<ExitCode> {
    let mut models = Vec::new();
    for path in &options.models {
        let folder = path
            .parent()
            .filter(|folder| path.ends_with(Model::FILE) && !folder.as_os_str().is_empty());
        models.push((
            folder.unwrap_or(path).display().to_string(),
            Model::load(path)?,
        ));
    }
    let fleet = fleet::arrange(&models)?;
    let mut lines = vec![
        format!(
            "Blobs that branch at a small distance are alike in {}.",
            fleet.metrics.join(", ")
        ),
        String::new(),
    ];
    draw(&fleet.tree, "", "", &mut lines);
    if let Some(folder) = &options.out {
        output::prepare_folder(folder)?;
        super::write_json(&folder.join("fleet.json"), &fleet)?;
        lines.extend(super::wrote(
            &report::fleet::page(&models, &fleet).write(folder)?,
            "fleet.json",
        ));
    }
    present::answer(options.print, &fleet, &lines)?;
    Ok(ExitCode::SUCCESS)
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
