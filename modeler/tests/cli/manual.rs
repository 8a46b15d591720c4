//! The manual's commands, as they are written.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::Path};

use crate::{CAPTURE, Folder, RECORDING, STACK};

/// These take minutes, and their own tests run them. Here only their options are checked.
const SLOW: [&str; 2] = ["causal", "traffic"];

/// The arguments of each `narrows` that starts a line of code, up to any comment, pipe or redirection.
fn commands(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix("    narrows "));
    lines
        .map(|line| {
            line.split(['#', '|', '>'])
                .next()
                .unwrap()
                .trim()
                .to_owned()
        })
        .collect()
}

#[test]
fn every_command_in_the_manual_runs() {
    let folder = Folder::new();
    for (name, original) in [
        ("records", STACK),
        ("before", RECORDING),
        ("after", RECORDING),
        ("server.pcap", CAPTURE),
    ] {
        symlink(original, folder.path(name)).unwrap();
    }
    fs::create_dir(folder.path("fleet")).unwrap();
    for line in [
        "aggregate before -o fleet/all.digests",
        "export before -o requests.csv",
        // DuckDB would write this one.
        "export before --join -o sample.parquet",
        "model before -o other-model",
    ] {
        folder.run(line);
    }
    for file in fs::read_dir(RECORDING).unwrap().flatten() {
        fs::copy(file.path(), folder.path("fleet").join(file.file_name())).unwrap();
    }

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let pages = BTreeSet::from_iter(
        files
            .filter(|path| path.is_file())
            .chain([root.join("README.md")]),
    );
    let mut count = 0;
    for page in pages {
        let lines = commands(&page);
        // A page may take up the model that another told its reader to make.
        if lines
            .iter()
            .any(|line| line.starts_with("explain") && line.contains("--model"))
        {
            folder.run("model records -o model");
        }
        for line in lines {
            let is_slow = SLOW.iter().any(|command| line.starts_with(command));
            let (status, _, errors) =
                folder.try_run(&(line.clone() + if is_slow { " --help" } else { "" }));
            assert_eq!(status, 0, "{}: {line}: {errors}", page.display());
            count += 1;
        }
    }
    assert!(count > 30, "{count}");
}
