//! The rows that a query reads, and what it can say of each.

use narrows_data::class::{Side, Sort};
use narrows_telemetry::record::{Kind, Outcome, Role, SizeClass};

use super::dialect::Dialect;

/// The rows that a query reads.
pub struct Source<'a> {
    pub dialect: Dialect,
    /// What follows `FROM`.
    pub relation: String,
    /// Its columns, if they are known. Otherwise it has a record's.
    pub columns: &'a [String],
}

impl Source<'_> {
    pub fn has(&self, column: &str) -> bool {
        self.columns.is_empty() || self.columns.iter().any(|own| own == column)
    }

    /// Every column, less one that it may be known to have.
    pub fn without(&self, column: &str) -> String {
        match self.dialect {
            _ if self.columns.iter().all(|own| own != column) => "*".to_owned(),
            Dialect::Duckdb => self.dialect.all_but(&[column]),
            Dialect::Spark => {
                let others = self.columns.iter().filter(|own| *own != column);
                Vec::from_iter(others.map(|own| self.dialect.column(own))).join(", ")
            }
        }
    }

    /// Null if the table lacks it.
    pub fn text(&self, column: &str) -> String {
        let name = if self.has(column) {
            self.dialect.column(column)
        } else {
            "NULL".to_owned()
        };
        format!("CAST({name} AS STRING)")
    }

    /// Null if the table lacks it.
    pub fn number(&self, column: &str) -> String {
        let name = if self.has(column) {
            self.dialect.column(column)
        } else {
            "NULL".to_owned()
        };
        format!("CAST({name} AS DOUBLE)")
    }

    pub fn is_setup(&self) -> String {
        format!("concat('|', {}, '|') LIKE '%|setup|%'", self.text("flags"))
    }

    /// A row's side and sort as one number, by the rules of [`narrows_data::class::Sorter`].
    pub fn sort(&self) -> String {
        let [role, kind, outcome, size] =
            ["role", "kind", "outcome", "size_class"].map(|name| self.text(name));
        let is_setup = self.is_setup();
        let failures = Outcome::FAILURES
            .map(|outcome| format!("'{outcome}'"))
            .join(", ");
        let [small, larger, turns, failed] = [Sort::Small, Sort::Larger, Sort::Turns, Sort::Failed]
            .map(|sort| code(Side::Server, sort));
        format!(
            "CASE WHEN {role} = '{}' THEN {} ELSE 0 END + CASE
      WHEN {outcome} IN ({failures}) THEN {failed}
      WHEN {kind} IN ('{}', '{}') OR {is_setup} THEN {turns}
      WHEN {size} = '{}' THEN {small} ELSE {larger} END",
            Role::Client,
            code(Side::Client, Sort::Small),
            Kind::Multiplexed,
            Kind::Stream,
            SizeClass::Small
        )
    }
}

pub fn code(side: Side, sort: Sort) -> usize {
    10 * side as usize + sort as usize
}
