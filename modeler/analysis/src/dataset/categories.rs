//! Who is in a blob: its composition by each category (thesis, 4.2.2).

use narrows_data::{
    DataFrame, digests,
    format::percent,
    rows::Sorts,
    table::{Cells, Texts},
};
use narrows_mixture::{criteria::entropy, distance::cosine};
use narrows_telemetry::schema;
use serde::{Deserialize, Serialize};

use super::names;

/// Stands for a missing value.
pub const NONE: &str = "(none)";

const HOST: &str = "host";

const LISTED_VALUES: usize = 5;

/// A value is worth a sentence when its share of a blob is this far above its share elsewhere.
const NOTABLE: f64 = 0.25;
const MAX_FINDINGS: usize = 2;

/// These follow from the RPC itself, and say nothing of who made it.
const NOT_WHO: [&str; 4] = ["role", "kind", "outcome", "size_class"];

pub struct Category {
    pub name: String,
    pub values: Vec<String>,
    /// Each row's index into `values`.
    pub codes: Vec<u32>,
}

/// The categories that tell rows apart. Of several that divide them in the same
/// way, such as a host and its address, only the first is here.
pub struct Categories(pub Vec<Category>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Composition {
    pub category: String,
    /// In base 10: zero when the whole blob has one value.
    pub entropy: f64,
    /// With the composition of all other rows: zero when they share no value.
    pub cosine_similarity: f64,
    /// Those furthest above their share elsewhere come first.
    pub values: Vec<Share>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub value: String,
    pub share: f64,
    pub share_elsewhere: f64,
}

impl Categories {
    /// `are_chosen` says that the user named these columns, so none is passed over as noise.
    pub fn of(table: &DataFrame, names: &[String], are_chosen: bool) -> Self {
        let sorts = Sorts::of(table);
        // Each digest may well have a value of its own.
        let may_hold_ids = !are_chosen && !digests::are_in(table);
        let mut categories: Vec<Category> = Vec::new();
        // Of those that divide rows alike, these say it best.
        let mut names: Vec<&String> = names.iter().collect();
        names.sort_by_key(|name| {
            !are_chosen && ![HOST, schema::SERVICE, schema::CALLER].contains(&name.as_str())
        });
        for (name, column) in names
            .into_iter()
            .filter_map(|name| Some((name, Cells::of(table, name).present()?)))
        {
            let texts = column.to_texts();
            // A client's port is chosen at random.
            let is_noise = |row: usize| match name.as_str() {
                "local_port" => sorts.is_client(row),
                "remote_port" => !sorts.is_client(row),
                _ => false,
            };
            let whole = Category::new(name.clone(), &texts, texts.values(), |row| {
                !are_chosen && is_noise(row)
            });
            let short_names = names::shorten(texts.values());
            let short = (short_names != texts.values()).then(|| {
                Category::new(format!("{name} (shortened)"), &texts, &short_names, |_| {
                    false
                })
            });
            for category in [whole].into_iter().chain(short) {
                let is_unique_ids = may_hold_ids && 2 * category.values.len() > table.height();
                let is_new = are_chosen
                    || categories
                        .iter()
                        .all(|known| !known.divides_like(&category));
                if category.values.len() > 1 && !is_unique_ids && is_new {
                    categories.push(category);
                }
            }
        }
        Self(categories)
    }

    /// The categories that say who, as codes for some rows.
    pub fn codes_of(&self, rows: &[usize]) -> Vec<Vec<u32>> {
        self.who()
            .map(|category| rows.iter().map(|&row| category.codes[row]).collect())
            .collect()
    }

    pub fn who(&self) -> impl Iterator<Item = &Category> {
        self.0
            .iter()
            .filter(|category| !NOT_WHO.contains(&category.name.as_str()))
    }

    /// Least like the other rows first.
    pub fn compose(&self, rows: &[usize], others: &[usize], weights: &[f64]) -> Vec<Composition> {
        let compose = |category: &Category| {
            let (own, elsewhere) = (
                category.shares(rows, weights),
                category.shares(others, weights),
            );
            let mut order: Vec<usize> = (0..own.len()).filter(|&code| own[code] > 0.0).collect();
            order.sort_by(|&one, &other| {
                (own[other] - elsewhere[other]).total_cmp(&(own[one] - elsewhere[one]))
            });
            let share = |code: usize| Share {
                value: category.values[code].clone(),
                share: own[code],
                share_elsewhere: elsewhere[code],
            };
            Composition {
                category: category.name.clone(),
                entropy: entropy(own.iter().copied()),
                cosine_similarity: cosine(own.iter().copied().zip(elsewhere.iter().copied())),
                values: order.into_iter().take(LISTED_VALUES).map(share).collect(),
            }
        };
        let mut compositions: Vec<Composition> = self.0.iter().map(compose).collect();
        compositions
            .sort_by(|one, other| one.cosine_similarity.total_cmp(&other.cosine_similarity));
        compositions
    }
}

impl Category {
    /// `spellings` has one entry for each of `texts`' values, and may repeat.
    fn new(
        name: String,
        texts: &Texts,
        spellings: &[String],
        is_blank: impl Fn(usize) -> bool,
    ) -> Self {
        let spelled = (0..texts.len()).map(|row| {
            Some(
                texts
                    .code(row)
                    .filter(|_| !is_blank(row))
                    .map_or(NONE, |code| &spellings[code]),
            )
        });
        let distinct = Texts::from_keys(spelled);
        let codes = (0..distinct.len())
            .map(|row| distinct.code(row).unwrap_or_default() as u32)
            .collect();
        Self {
            name,
            values: distinct.values().to_vec(),
            codes,
        }
    }

    /// Codes are given in order of first appearance, so like divisions have like codes.
    fn divides_like(&self, other: &Self) -> bool {
        self.codes == other.codes
    }

    /// Each value's share of some rows.
    pub fn shares(&self, rows: &[usize], weights: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.values.len()];
        rows.iter()
            .for_each(|&row| sums[self.codes[row] as usize] += weights[row]);
        let total = sums.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        sums.into_iter().map(|sum| sum / total).collect()
    }
}

/// The most telling values, in words. `whose` is such as "this blob comes".
pub fn findings(compositions: &[Composition], whose: &str, is_everything: bool) -> Vec<String> {
    let who = compositions
        .iter()
        .filter(|composition| !NOT_WHO.contains(&composition.category.as_str()));
    let leaders =
        who.filter_map(|composition| Some((&composition.category, composition.values.first()?)));
    let lift = |share: &Share| share.share - share.share_elsewhere;
    let mut leaders: Vec<(&String, &Share)> = leaders
        .filter(|(_, share)| lift(share) >= NOTABLE && share.value != NONE)
        .collect();
    leaders.sort_by(|one, other| lift(other.1).total_cmp(&lift(one.1)));
    let say = |(category, share): (&String, &Share)| {
        let against = if is_everything {
            String::new()
        } else {
            format!(", against {} elsewhere", percent(share.share_elsewhere))
        };
        let whence = match category.as_str() {
            schema::SERVICE => format!("RPCs to {}", share.value),
            _ => format!("{category} {}", share.value),
        };
        format!("{} of {whose} from {whence}{against}", percent(share.share))
    };
    // A second finding must be strong, and not the first over again under another name.
    let first = leaders
        .first()
        .map(|(_, share)| (share.share, share.share_elsewhere));
    let adds_to_first = |(_, share): &(&String, &Share)| {
        lift(share) >= 2.0 * NOTABLE && first != Some((share.share, share.share_elsewhere))
    };
    let rest = leaders.iter().copied().skip(1).filter(adds_to_first);
    leaders
        .first()
        .copied()
        .into_iter()
        .chain(rest)
        .take(MAX_FINDINGS)
        .map(say)
        .collect()
}
