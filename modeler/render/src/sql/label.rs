//! The queries that apply a model, by the rules of [`narrows_analysis::Model::label`].
//!
//! A row is labelled by the features that it has. Each usual set of them has a
//! mixture of its own, and a row with any other set takes the largest that it has
//! all of. The mixtures are a small table that is joined to the rows, so the
//! expressions stay the same size whatever the model's.

use std::cmp::Reverse;

use narrows_analysis::{
    Model,
    fit::{Feature, Group, Transform},
};
use narrows_mixture::{Blobs, Gaussian};
use narrows_telemetry::budget::Constraint;

use super::source::{self, Source};

/// One group's mixture over some of its features.
struct Mixture<'a> {
    group: &'a Group,
    features: Vec<usize>,
}

/// Within a group, those with more features come first.
fn mixtures(model: &Model) -> Vec<Mixture<'_>> {
    let mut mixtures = Vec::new();
    for group in &model.groups {
        let all: Vec<usize> = (0..group.features.len()).collect();
        let mut sets = group.measured.clone();
        if sets.is_empty() {
            let without = |&absent: &usize| {
                all.iter()
                    .copied()
                    .filter(|&feature| feature != absent)
                    .collect()
            };
            sets.extend(all.iter().map(without));
        }
        sets.extend(all.first().map(|&first| vec![first]));
        sets.retain(|set| !set.is_empty());
        sets.push(all);
        sets.sort_by_key(|set| (Reverse(set.len()), set.clone()));
        sets.dedup();
        mixtures.extend(sets.into_iter().map(|features| Mixture { group, features }));
    }
    mixtures
}

impl Mixture<'_> {
    /// The logarithm of its peak, and then for each of `width` axes its offset and
    /// its coefficients. A feature that is absent has zeros.
    fn numbers(&self, gaussian: &Gaussian, width: usize) -> Vec<f64> {
        let whitener = gaussian.whitener();
        let offsets = whitener.dot(&gaussian.mean);
        let position = |feature: usize| self.features.iter().position(|&own| own == feature);
        let mut numbers = vec![gaussian.log_peak(&whitener)];
        for axis in 0..width {
            numbers.push(position(axis).map_or(0.0, |row| -offsets[row]));
            let cells = (0..=axis).map(|feature| position(axis).zip(position(feature)));
            numbers.extend(cells.map(|cell| cell.map_or(0.0, |cell| whitener[cell])));
        }
        numbers
    }

    /// Its blobs' ids, the squared distance past which a row fits none, and each blob's components.
    /// Background components are left out, since a row that is theirs is past that distance.
    fn row(&self, source: &Source<'_>, width: usize) -> String {
        let blobs = self.group.blobs.marginal(&self.features);
        let list = |items: Vec<String>| format!("[{}]", items.join(","));
        let component = |gaussian: &Gaussian| {
            let numbers = self.numbers(gaussian, width).into_iter();
            list(
                numbers
                    .map(|number| {
                        if number == 0.0 {
                            "0".to_owned()
                        } else {
                            format!("{number:.8e}")
                        }
                    })
                    .collect(),
            )
        };
        let mut components: Vec<String> = (0..blobs.count())
            .map(|blob| list(blobs.members(blob).map(component).collect()))
            .collect();
        if self.features.is_empty() {
            // With nothing to tell rows apart, every row is at the centre of the one blob.
            components = vec![list(vec![list(vec![
                "0".to_owned();
                1 + width * (width + 3) / 2
            ])])];
        }
        let ids: Vec<String> = self.group.ids.iter().map(u32::to_string).collect();
        format!(
            "{} AS narrows_ids, {:e} AS narrows_bound,\n    {} AS narrows_blobs",
            source.dialect.array(&ids),
            Blobs::outlying_distance(self.features.len().max(1)),
            source.dialect.doubles(&list(components), 3)
        )
    }
}

/// In both engines NaN is above infinity, so this leaves out both, and null.
fn is_measured(source: &Source<'_>, feature: &Feature) -> String {
    format!("abs({}) <= {:e}", source.number(&feature.name), f64::MAX)
}

fn place(source: &Source<'_>, feature: &Feature) -> String {
    let value = source.number(&feature.name);
    let transformed = match feature.transform {
        Transform::Linear => value,
        Transform::Log { least, offset } => {
            format!("ln(greatest({value}, {least:e}) + {offset:e})")
        }
    };
    format!(
        "({transformed} - ({:e})) / {:e}",
        feature.centre, feature.scale
    )
}

fn admits(group: &Group) -> String {
    let codes = group
        .selector
        .sorts
        .iter()
        .map(|&sort| source::code(group.selector.side, sort).to_string());
    format!("narrows_sort IN ({})", codes.collect::<Vec<_>>().join(", "))
}

/// The steps of a `WITH`, of which the last is `labelled`: the source's columns and `blob`.
fn steps(source: &Source<'_>, model: &Model) -> String {
    let dialect = source.dialect;
    let mixtures = mixtures(model);
    let width = model
        .groups
        .iter()
        .map(|group| group.features.len())
        .max()
        .unwrap_or_default();
    let table = mixtures.iter().enumerate().map(|(index, mixture)| {
        format!(
            "  SELECT {index} AS narrows_mixture, {}",
            mixture.row(source, width)
        )
    });

    let axes: Vec<String> = (0..width).map(|axis| format!("narrows_x{axis}")).collect();
    let coordinate = |(axis, name): (usize, &String)| {
        let cases = model.groups.iter().filter_map(|group| {
            let feature = group.features.get(axis)?;
            Some(format!(
                "\n      WHEN {} AND {} THEN {}",
                admits(group),
                is_measured(source, feature),
                place(source, feature)
            ))
        });
        format!(",\n    CASE{} END AS {name}", cases.collect::<String>())
    };
    let choice = |(index, mixture): (usize, &Mixture<'_>)| {
        let tests = mixture
            .features
            .iter()
            .map(|&axis| format!(" AND {} IS NOT NULL", axes[axis]));
        format!(
            "\n    WHEN {}{} THEN {index}",
            admits(mixture.group),
            tests.collect::<String>()
        )
    };

    let mut numbers = (1..).map(|index| dialect.item("c", index));
    let mut squares = vec!["0e0".to_owned()];
    for axis in 0..width {
        let offset = numbers.next().unwrap_or_default();
        let terms = axes[..=axis]
            .iter()
            .zip(&mut numbers)
            .map(|(name, number)| format!(" + {number} * {name}"));
        squares.push(format!("power({offset}{}, 2)", terms.collect::<String>()));
    }
    let pair = dialect.array(&[dialect.item("c", 0), squares.join("\n      + ")]);
    let (peak, distance) = (dialect.item("c", 0), dialect.item("c", 1));
    let score = dialect.sum(&dialect.map("b", "c", &format!("exp({peak} - {distance} / 2)")));

    let axis_names: Vec<&str> = axes.iter().map(String::as_str).collect();
    let working = [
        "narrows_mixture",
        "narrows_ids",
        "narrows_bound",
        "narrows_fits",
        "narrows_scores",
    ];
    format!(
        "WITH mixtures AS (
{table}
), sorted AS (
  SELECT {columns}, {sort} AS narrows_sort
  FROM {relation}
), placed AS (
  SELECT *{coordinates}
  FROM sorted
), chosen AS (
  SELECT {unplaced}{filled}, CASE{choices} END AS narrows_mixture
  FROM placed
), fitted AS (
  -- For each component of each blob: the logarithm of its peak, and the row's squared distance.
  SELECT {unfitted}, {fits} AS narrows_fits
  FROM chosen LEFT JOIN mixtures USING (narrows_mixture)
), scored AS (
  SELECT *, {scores} AS narrows_scores FROM fitted
), labelled AS (
  SELECT {kept},
    CASE WHEN {nearest} <= narrows_bound THEN {best} END AS blob
  FROM scored
)",
        table = table.collect::<Vec<_>>().join("\n  UNION ALL\n"),
        columns = dialect.carried(&source.without("blob")),
        sort = source.sort(),
        relation = source.relation,
        coordinates = axes.iter().enumerate().map(coordinate).collect::<String>(),
        unplaced = dialect.all_but(&[&["narrows_sort"], &axis_names[..]].concat()),
        filled = (0..width)
            .map(|axis| format!(", coalesce(narrows_x{axis}, 0e0) AS narrows_z{axis}"))
            .collect::<String>(),
        choices = mixtures.iter().enumerate().map(choice).collect::<String>(),
        unfitted = dialect
            .all_but(&[&["narrows_blobs"], &axis_names[..]].concat())
            .replace("narrows_x", "narrows_z"),
        fits = dialect.map(
            "narrows_blobs",
            "b",
            &dialect.map("b", "c", &pair.replace("narrows_x", "narrows_z"))
        ),
        scores = dialect.map("narrows_fits", "b", &score),
        kept = dialect.source_columns(&working),
        nearest = dialect.least(&dialect.map("flatten(narrows_fits)", "c", &distance)),
        best = dialect.best("narrows_ids", "narrows_scores"),
    )
}

pub fn query(source: &Source<'_>, model: &Model) -> String {
    format!(
        "-- Every row with its blob, which is null if it fits none.\n{}\nSELECT * FROM labelled",
        steps(source, model)
    )
}

pub fn summary(source: &Source<'_>, model: &Model) -> String {
    let dialect = source.dialect;
    let weight = format!("coalesce({}, 1e0)", source.number("weight"));
    let names = model.blobs.iter().map(|blob| {
        format!(
            " WHEN {} THEN {}",
            blob.id,
            dialect.string(&blob.constraint)
        )
    });
    let mut sums = vec![
        format!(
            "CASE blob{} END AS {}",
            names.collect::<String>(),
            dialect.name("constraint")
        ),
        format!("count(*) AS {}", dialect.name("rows")),
        format!("sum({weight}) AS weight"),
        format!("sum({weight}) / sum(sum({weight})) OVER () AS share"),
    ];
    // Each is a part of the duration, and the part of the set-up that goes with it.
    let setup = Constraint::ALL.map(|constraint| vec![constraint.setup_column()]);
    let times = [(
        "duration_us".to_owned(),
        setup.concat(),
        "seconds".to_owned(),
    )]
    .into_iter();
    let times = times.chain(
        Constraint::ALL
            .into_iter()
            .zip(setup)
            .map(|(constraint, setup)| {
                (
                    constraint.column(),
                    setup,
                    constraint.name().replace('-', "_") + "_seconds",
                )
            }),
    );
    for (column, setup, name) in
        times.filter(|(column, ..)| source.has(column) && model.totals.seconds.is_some())
    {
        let setup = setup.iter().filter(|part| source.has(part));
        let setup: String = setup
            .map(|part| format!(" + coalesce({}, 0e0)", source.number(part)))
            .collect();
        sums.push(format!(
            "sum(CASE WHEN {} THEN 0e0 ELSE {weight} * ({}{setup}) END) / 1e6 AS {name}",
            source.is_setup(),
            source.number(&column)
        ));
    }
    format!(
        "-- Each blob's rows and time, and last those that fit none.\n{}\nSELECT blob,\n  {}\nFROM labelled GROUP BY blob ORDER BY blob NULLS LAST",
        steps(source, model),
        sums.join(",\n  ")
    )
}
