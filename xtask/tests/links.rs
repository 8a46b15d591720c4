//! Every link in the manual leads to a file, and to a heading if it names one.

#![allow(clippy::unwrap_used)]

use std::{fs, path::Path};

/// As GitHub makes them.
fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let words: String = heading
        .trim_start_matches(['#', ' '])
        .chars()
        .filter(is_kept)
        .collect();
    words.to_lowercase().replace(' ', "-")
}

#[test]
fn no_link_in_the_manual_is_broken() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let pages = files
        .filter(|path| path.is_file())
        .chain([root.join("README.md")]);
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() {
                page.clone()
            } else {
                page.parent().unwrap().join(file)
            };
            let has_heading = || {
                let text = fs::read_to_string(&path).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            links += 1;
            if !path.exists() || !(heading.is_empty() || has_heading()) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(
        links > 100 && broken.is_empty(),
        "{links} links: {broken:#?}"
    );
}
