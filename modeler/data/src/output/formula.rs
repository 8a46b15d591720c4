//! Keeps users' text in a CSV file from running in a spreadsheet.

use std::borrow::Cow;

/// A spreadsheet runs a cell that starts with one of these as a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

/// Keeps a process's name from running in a spreadsheet, with a leading apostrophe.
pub fn guard(text: &str) -> Cow<'_, str> {
    if needs_guard(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Undoes [`guard`].
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|text| needs_guard(text))
        .unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_guarded_and_come_back_unchanged() {
        assert_eq!(guard("=cmd|calc"), "'=cmd|calc");
        assert_eq!(guard("nginx"), "nginx");
        for text in ["=1+1", "'=1+1", "-bash", "'quoted'", ""] {
            assert_eq!(unguard(&guard(text)), text);
        }
    }
}
