//! The report of `narrows compare`: before beside after, and then the one model of both.

use narrows_analysis::{
    compare::{BlobChange, Change, Comparison, Side},
    describe::Blob,
    services::idle_rows,
};
use narrows_data::format::{self, count, percent, quantity};

use super::{
    answer::{self, Budget, Card},
    cases,
    chart::{Axis, Bar, Chart, Mark, Series},
    figures::{delays, distribution},
    method, model,
    page::{Block, Figure, Grid, Page, Section},
    paint::Paint,
    scene::{Part, Scale, Scene},
};
use crate::text::{changes, summary};

const METRICS_SHOWN: usize = 6;
const CHANGES_ON_A_CARD: usize = 2;

/// The scene's first `earlier_rows` rows are from before.
pub fn page(scene: &Scene<'_>, comparison: &Comparison, earlier_rows: usize) -> Page {
    let scene = &Scene {
        earlier_rows: Some(earlier_rows),
        ..scene.clone()
    };
    let mut page = Page::new("compare", &headline(comparison));
    page.source = format!("Before: {}", scene.model.inputs.join(". After: "));
    let (before, after) = (&comparison.before, &comparison.after);
    page.facts = answer::counts(&[before, after], |counts| {
        format!("{} → {}", count(counts[0]), count(counts[1]))
    });
    if let Some((before, after)) = before.latency.as_ref().zip(after.latency.as_ref()) {
        let show = |value: f64| quantity(&before.column, value);
        for (name, one, other) in [
            ("p50", before.p50, after.p50),
            ("p99", before.p99, after.p99),
        ] {
            page.facts
                .push((name.to_owned(), format!("{} → {}", show(one), show(other))));
        }
    }
    let blobs = changes::blobs(comparison);
    let cards = blobs
        .into_iter()
        .filter_map(|blob| card(scene, comparison, blob));
    let causes = changes::causes(comparison).join(" ");
    let services = Grid {
        title: "Services".to_owned(),
        heads: changes::SERVICE_HEADS.into(),
        rows: comparison
            .services
            .iter()
            .map(|service| changes::service_cells(service).into())
            .collect(),
    };
    let endpoints = Grid {
        title: "Endpoints".to_owned(),
        heads: changes::ENDPOINT_HEADS.into(),
        rows: changes::worst_first(comparison)
            .into_iter()
            .map(|endpoint| changes::endpoint_cells(endpoint).into())
            .collect(),
    };
    let answer = Section::new("Answer")
        .with_all(comparison.onset.map(changes::onset).map(Block::Text))
        .with_all(culprit(comparison))
        .with_all(changes::worse_endpoints(comparison).map(Block::Text))
        .with(services)
        .with(endpoints)
        .with_all(changes::multiplexed(comparison).map(Block::Warning))
        .with_all((!causes.is_empty()).then_some(Block::Text(causes)))
        .with_all(Block::of_cards(cards.collect()))
        .with_all(method::pointer(scene.model));

    let sides = [("Before".to_owned(), before), ("After".to_owned(), after)];
    let beside = Section::new("Before and after")
        .with(shares(scene, comparison))
        .with(delays::budgets("Time by constraint", &sides))
        .with_all(curves(scene, earlier_rows))
        .with(table(comparison));
    model::with_evidence(page.with(answer).with(beside), scene)
}

fn culprit(comparison: &Comparison) -> Option<Grid> {
    let culprit = comparison.culprit.as_ref()?;
    let row = |(label, text): (&str, String)| vec![label.to_owned(), text.replace('`', "")];
    Some(Grid {
        title: format!("{}: {}", culprit.name, culprit.cause),
        heads: Vec::new(),
        rows: changes::evidence(comparison, culprit)
            .into_iter()
            .map(row)
            .collect(),
    })
}

fn headline(comparison: &Comparison) -> String {
    let verdict = changes::verdict(comparison);
    if let Some(culprit) = &comparison.culprit {
        return format!("{verdict} {}", changes::blame(culprit));
    }
    let verdict = verdict.trim_end_matches('.');
    let rose = |change: &&Change| (change.after > change.before) == comparison.regression;
    let overall = comparison.overall.iter().filter(rose);
    let largest = overall.max_by(|one, other| {
        one.change
            .estimate
            .abs()
            .total_cmp(&other.change.estimate.abs())
    });
    let in_a_blob = comparison.blobs.iter().find_map(|blob| {
        let change = blob.changes.first()?;
        Some(match (&blob.before, &blob.after) {
            (Some(_), Some(after)) => format!("in blob {}, {}", after.blob, changes::brief(change)),
            (None, side) => format!("blob {} is new", side.as_ref()?.blob),
            (Some(before), None) => format!("blob {} vanished", before.blob),
        })
    });
    let what = largest
        .map(changes::brief)
        .or(in_a_blob)
        .filter(|_| comparison.cannot_tell.is_none());
    what.map_or(verdict.to_owned(), |what| format!("{verdict}: {what}"))
}

fn part<'a>(scene: &'a Scene<'_>, side: &Side) -> Option<&'a Part<'a>> {
    scene
        .blobs()
        .find(|(blob, _)| blob.id == side.blob)
        .map(|(_, part)| part)
}

fn card(scene: &Scene<'_>, comparison: &Comparison, change: &BlobChange) -> Option<Card> {
    let latest = change.after.as_ref().or(change.before.as_ref())?;
    let part = part(scene, latest)?;
    let mut card = Card::of(scene.model, part.blob?, &part.paint);
    card.subtitle = match (&change.before, &change.after) {
        _ if change.changes.is_empty() && change.is_judged => {
            format!("Unchanged. {}", card.subtitle)
        }
        _ if change.changes.is_empty() => format!("Too few rows to judge. {}", card.subtitle),
        (Some(before), Some(after)) if before.blob != after.blob => {
            format!(
                "Was blob {}: {}. {}",
                before.blob, before.constraint, card.subtitle
            )
        }
        (Some(_), Some(_)) => format!("Changed. {}", card.subtitle),
        (None, _) => format!("New. {}", card.subtitle),
        (_, None) => format!("Vanished. {}", card.subtitle),
    };
    let sides = [
        (&change.before, &comparison.before),
        (&change.after, &comparison.after),
    ];
    let [before, after] =
        sides.map(|(side, _)| percent(side.as_ref().map_or(0.0, |side| side.share)));
    card.facts = vec![(
        format!("of {}", scene.noun()),
        format!("{before} → {after}"),
    )];
    if comparison.before.seconds.is_some() {
        let [before, after] = sides.map(|(side, all)| {
            let own = side.as_ref().and_then(|side| side.totals.seconds);
            percent(
                own.zip(all.seconds)
                    .map_or(0.0, |(own, all)| own / all.max(f64::MIN_POSITIVE)),
            )
        });
        card.facts
            .push(("of time".to_owned(), format!("{before} → {after}")));
    }
    let budgets = ["Before: ", "After: "].into_iter().zip(sides);
    card.budgets = budgets
        .filter_map(|(label, (side, _))| Some(Budget::of(label, &side.as_ref()?.totals)))
        .collect();
    // Advice is for what is there now, and so is the saving.
    card.notes.retain(|&(label, _)| {
        label != "Could save" && (change.after.is_some() || label != "To help")
    });
    let saving = change.after.as_ref().and_then(|side| {
        let seconds =
            side.totals.seconds? * side.totals.time_by_constraint.get(&side.constraint)?;
        Some(seconds / comparison.after.seconds?).filter(|&share| share >= summary::NOTABLE_SAVING)
    });
    card.notes.extend(saving.map(|share| {
        (
            "Could save",
            format!("At most {} of all time after.", percent(share)),
        )
    }));
    let moved = change
        .changes
        .iter()
        .filter(|change| change.statistic != "share");
    let moved: Vec<String> = moved.take(CHANGES_ON_A_CARD).map(changes::brief).collect();
    if !moved.is_empty() {
        card.notes
            .insert(0, ("Change", format::sentence(&moved.join("; ")) + "."));
    }
    card.notes.extend(cases::notes(scene, part));
    Some(card)
}

fn shares(scene: &Scene<'_>, comparison: &Comparison) -> Figure {
    let bar = |(blob, part): (&Blob, &Part<'_>)| {
        let share = |side: fn(&BlobChange) -> &Option<Side>| {
            let sides = comparison
                .blobs
                .iter()
                .filter_map(|change| side(change).as_ref());
            sides
                .filter(|side| side.blob == blob.id)
                .map(|side| side.share)
                .sum()
        };
        Bar::new(
            &part.name,
            &part.paint,
            [
                share(|change| &change.before),
                share(|change| &change.after),
            ],
        )
    };
    let chart = Chart::Bars {
        axis: Axis::share(&format!("Share of {}", scene.noun())),
        labels: ["Before", "After"].map(str::to_owned).to_vec(),
        parts: scene.blobs().filter_map(bar).collect(),
    };
    Figure::new(
        "The mix of blobs",
        "One model is fitted to both sides, so like rows are in like blobs.",
        chart,
    )
}

fn curves(scene: &Scene<'_>, earlier_rows: usize) -> [Figure; 2] {
    let metrics = scene.leading_metrics().into_iter().take(METRICS_SHOWN);
    let scales: Vec<Scale<'_>> = metrics.filter_map(|(name, _)| scene.scale(name)).collect();
    let figure = |title: &str, sets: &[([&str; 2], &Paint, &[usize])]| {
        let view = |scale: &Scale<'_>| {
            let mut series = Vec::new();
            for &(names, paint, rows) in sets {
                let sides = rows.split_at(rows.partition_point(|&row| row < earlier_rows));
                for (name, mark, side, rows) in [
                    (names[0], Mark::Dashes, "before", sides.0),
                    (names[1], Mark::Line, "after", sides.1),
                ] {
                    let points = scene
                        .values(scale.name, rows)
                        .map(|values| distribution::cdf(&values));
                    series.extend(
                        points.map(|points| Series::new(name, paint, mark, points).noted(side)),
                    );
                }
            }
            let y = Axis::share("Share at or below");
            (
                format::title(scale.name),
                Chart::Xy {
                    x: scale.axis(),
                    y,
                    series,
                },
            )
        };
        Figure::with_views(
            title,
            "Dotted is before, and solid is after.",
            scales.iter().map(view),
        )
    };
    // As in the headline, waits by design are left out.
    let are_idle = scene
        .data
        .columns
        .are_records
        .then(|| idle_rows(scene.data.table));
    let is_working = |&row: &usize| are_idle.as_ref().is_none_or(|are_idle| !are_idle[row]);
    let everything: Vec<usize> = (0..scene.data.table.height()).filter(is_working).collect();
    let blobs = scene
        .blobs()
        .map(|(_, part)| ([part.name.as_str(); 2], &part.paint, &part.rows[..]));
    [
        figure("All together", &[(["All"; 2], &Paint::ink(), &everything)]),
        figure("Blob by blob", &blobs.collect::<Vec<_>>()),
    ]
}

fn table(comparison: &Comparison) -> Grid {
    let overall = comparison
        .overall
        .iter()
        .map(|change| ("All".to_owned(), change));
    let by_service = comparison.services.iter().flat_map(|service| {
        service
            .changes
            .iter()
            .map(|change| (service.name.to_string(), change))
    });
    let by_blob = comparison.blobs.iter().flat_map(|blob| {
        let id = blob
            .after
            .as_ref()
            .or(blob.before.as_ref())
            .map_or(0, |side| side.blob);
        blob.changes
            .iter()
            .map(move |change| (format!("Blob {id}"), change))
    });
    let row = |(whose, change): (String, &Change)| {
        [whose].into_iter().chain(changes::cells(change)).collect()
    };
    Grid {
        title: "Every change that is sure and large enough".to_owned(),
        heads: vec!["Of", "Measure", "Before", "After", "Change", "99% interval"],
        rows: overall.chain(by_service).chain(by_blob).map(row).collect(),
    }
}
