//! The compiler keeps the direction between the modeler's crates. These keep it among the modules inside each.

#![allow(clippy::unwrap_used)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, iter,
    path::Path,
};

const LIBRARIES: [&str; 3] = ["data", "analysis", "render"];

type Module = Vec<String>;

/// Each file's code by its module's path, without comments or tests.
fn modules(library: &str) -> BTreeMap<Module, String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../modeler/{library}/src"));
    let (mut found, mut folders) = (BTreeMap::new(), vec![source.clone()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(&source).unwrap().with_extension("");
                let parts = name.iter().map(|part| part.to_str().unwrap().to_owned());
                let text = fs::read_to_string(&path).unwrap();
                let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
                let code = code.filter(|line| !line.trim_start().starts_with("//"));
                found.insert(
                    parts
                        .filter(|part| part != "mod" && part != "lib")
                        .collect(),
                    Vec::from_iter(code).join("\n"),
                );
            }
        }
    }
    found
}

/// Every path in the code, with `a::{b, c}` as `a::b` and `a::c`.
fn paths(code: &str) -> Vec<Module> {
    let spaced = ["::", "{", "}", ",", ";"]
        .iter()
        .fold(code.to_owned(), |code, mark| {
            code.replace(mark, &format!(" {mark} "))
        });
    let words =
        spaced.split(|letter: char| !letter.is_alphanumeric() && !"_:{},;".contains(letter));
    let (mut found, mut prefixes, mut path) = (Vec::new(), vec![Module::new()], Module::new());
    let mut is_continued = false;
    for word in words.filter(|word| !word.is_empty()) {
        if word != "::" && !is_continued {
            found.push(std::mem::replace(
                &mut path,
                prefixes.last().cloned().unwrap_or_default(),
            ));
        }
        match word {
            "{" => prefixes.push(std::mem::take(&mut path)),
            "}" => {
                prefixes.pop();
                path.clear();
            }
            "," | ";" => path.clear(),
            "::" => {}
            name => path.push(name.to_owned()),
        }
        is_continued = word == "::";
    }
    found
}

/// The modules that one declares or names.
fn used<'a>(own: &Module, all: &'a BTreeMap<Module, String>) -> BTreeSet<&'a Module> {
    let resolve = |path: Module| {
        let steps_up = path.iter().take_while(|part| *part == "super").count();
        // A word by itself is a visibility, as in `pub(crate)`.
        let whole = match path.get(..2)?[0].as_str() {
            "crate" => path[1..].to_vec(),
            "super" => [&own[..own.len() - steps_up], &path[steps_up..]].concat(),
            _ => return None,
        };
        (0..=whole.len())
            .rev()
            .find_map(|length| Some(all.get_key_value(&whole[..length])?.0))
    };
    let children = all
        .keys()
        .filter(|other| other.split_last().is_some_and(|(_, parent)| parent == own));
    let named = paths(&all[own]).into_iter().filter_map(resolve);
    named
        .chain(children)
        .filter(|&other| other != own)
        .collect()
}

#[test]
fn no_module_depends_on_itself_through_others() {
    for library in LIBRARIES {
        let all = modules(library);
        let mut left = BTreeMap::from_iter(all.keys().map(|module| (module, used(module, &all))));
        assert!(
            left.iter()
                .any(|(own, used)| used.iter().any(|other| !other.starts_with(own)))
        );
        // Modules that use nothing are taken away until only cycles, and what leads to them, are left.
        while let Some((&leaf, _)) = left.iter().find(|(_, used)| used.is_empty()) {
            left.remove(leaf);
            for used in left.values_mut() {
                used.remove(leaf);
            }
        }
        let walk = iter::successors(left.keys().next(), |module| left[*module].first());
        let walk: Vec<String> = walk.take(8).map(|module| module.join("::")).collect();
        assert!(walk.is_empty(), "{library}: {}", walk.join(" uses "));
    }
}

#[test]
fn the_libraries_never_print() {
    for (module, code) in LIBRARIES.into_iter().flat_map(modules) {
        for call in ["println!", "print!", "stdout()", "stderr()"] {
            assert!(!code.contains(call), "{module:?} has {call}");
        }
    }
}
