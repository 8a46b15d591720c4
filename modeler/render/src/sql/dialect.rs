//! Where the two engines spell things differently.

use narrows_telemetry::text::is_unprintable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Spark SQL
    Spark,
    /// DuckDB
    Duckdb,
}

impl Dialect {
    /// A column's or a table's name, which may be any text.
    pub fn name(self, name: &str) -> String {
        match self {
            Self::Spark => format!("`{}`", name.replace('`', "``")),
            Self::Duckdb => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// A column of the step `sorted`. A name that a terminal would act on is spelled as a string, which has escapes.
    pub fn column(self, name: &str) -> String {
        match self {
            _ if !name.contains(is_unprintable) => self.name(name),
            Self::Spark => self.printable(self.name(name)),
            Self::Duckdb => format!("struct_extract(sorted, {})", self.string(name)),
        }
    }

    /// Each engine can take a quoted name from a string: Spark any, and DuckDB a table's.
    fn printable(self, name: String) -> String {
        match (self, name.contains(is_unprintable)) {
            (_, false) => name,
            (Self::Spark, true) => format!("IDENTIFIER({})", self.string(&name)),
            (Self::Duckdb, true) => format!("query_table({})", self.string(&name)),
        }
    }

    pub fn string(self, text: &str) -> String {
        let mut quoted = "'".to_owned();
        for letter in text.chars() {
            let code = u32::from(letter);
            match (self, letter) {
                (Self::Spark, _) if is_unprintable(letter) => quoted += &format!("\\u{code:04x}"),
                (Self::Duckdb, _) if is_unprintable(letter) => {
                    quoted += &format!("' || chr({code}) || '")
                }
                (Self::Spark, '\\' | '\'') => quoted.extend(['\\', letter]),
                // Spark puts its settings in place of `${name}`, even within a string.
                (Self::Spark, '{') if quoted.ends_with('$') => quoted += "\\{",
                (Self::Duckdb, '\'') => quoted += "''",
                _ => quoted.push(letter),
            }
        }
        quoted + "'"
    }

    /// A name such as `db.rpcs`.
    pub fn table(self, name: &str) -> String {
        let parts: Vec<String> = name.split('.').map(|part| self.name(part)).collect();
        self.printable(parts.join("."))
    }

    /// A Parquet file, or a folder of them that may be partitioned.
    pub fn parquet(self, path: &str) -> String {
        match self {
            Self::Spark => self.printable(format!("parquet.{}", self.name(path))),
            Self::Duckdb => {
                let is_file = path.to_lowercase().ends_with(".parquet")
                    && !std::path::Path::new(path).is_dir();
                let files = if is_file {
                    path.to_owned()
                } else {
                    format!("{}/**/*.parquet", path.trim_end_matches('/'))
                };
                format!(
                    "read_parquet({}, hive_partitioning = true, union_by_name = true)",
                    self.string(&files)
                )
            }
        }
    }

    /// Every column, less these where the engine can say so. Spark can only from 4.0.
    pub fn all_but(self, columns: &[&str]) -> String {
        match self {
            Self::Spark => "*".to_owned(),
            Self::Duckdb => format!("* EXCLUDE ({})", columns.join(", ")),
        }
    }

    /// Selects the source's `columns`, so that [`Self::source_columns`] can give them back.
    pub fn carried(self, columns: &str) -> String {
        match self {
            Self::Spark => format!("{columns}, struct({columns}) AS narrows_row"),
            Self::Duckdb => columns.to_owned(),
        }
    }

    /// The carried columns, in a step that also has those in `working`.
    pub fn source_columns(self, working: &[&str]) -> String {
        match self {
            Self::Spark => "narrows_row.*".to_owned(),
            Self::Duckdb => self.all_but(working),
        }
    }

    /// Nested arrays of doubles, from JSON: far quicker to parse than as many literals.
    pub fn doubles(self, json: &str, depth: usize) -> String {
        match self {
            Self::Spark => format!(
                "from_json('{json}', '{}double{}')",
                "array<".repeat(depth),
                ">".repeat(depth)
            ),
            Self::Duckdb => format!("CAST('{json}' AS DOUBLE{})", "[]".repeat(depth)),
        }
    }

    pub fn array(self, items: &[String]) -> String {
        match self {
            Self::Spark => format!("array({})", items.join(", ")),
            Self::Duckdb => format!("[{}]", items.join(", ")),
        }
    }

    /// Counts from zero.
    pub fn item(self, array: &str, index: usize) -> String {
        format!("{array}[{}]", index + usize::from(self == Self::Duckdb))
    }

    pub fn map(self, array: &str, variable: &str, body: &str) -> String {
        match self {
            Self::Spark => format!("transform({array}, {variable} -> {body})"),
            Self::Duckdb => format!("list_transform({array}, lambda {variable}: {body})"),
        }
    }

    pub fn sum(self, array: &str) -> String {
        match self {
            Self::Spark => format!("aggregate({array}, 0D, (total, term) -> total + term)"),
            Self::Duckdb => format!("list_sum({array})"),
        }
    }

    pub fn least(self, array: &str) -> String {
        format!(
            "{}_min({array})",
            if self == Self::Spark { "array" } else { "list" }
        )
    }

    /// The item of `items` where `scores` is largest.
    pub fn best(self, items: &str, scores: &str) -> String {
        match self {
            Self::Spark => format!(
                "element_at({items}, CAST(array_position({scores}, array_max({scores})) AS INT))"
            ),
            Self::Duckdb => format!("{items}[list_position({scores}, list_max({scores}))]"),
        }
    }

    /// A number from 0 up to 1 that depends only on these values, so that a task run twice draws the same rows.
    pub fn uniform(self, values: &str) -> String {
        match self {
            Self::Spark => format!("pmod(xxhash64({values}), 1000000007) / 1000000007e0"),
            Self::Duckdb => format!("hash(hash({values})) % 1000000007 / 1000000007e0"),
        }
    }
}
