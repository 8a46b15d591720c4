//! Shortens generated names, such as pods', to the words that they share (thesis, 7.4.1).

use foldhash::HashMap;

const SEPARATORS: [char; 3] = ['-', '.', '_'];

/// Kubernetes's random suffixes have five characters.
const SHORTEST_GENERATED: usize = 5;

/// Each name without its generated words.
///
/// A word goes if it has any TF-IDF weight, meaning that it tells some names
/// from others, and also looks made by a machine. Weight alone would also take
/// the `4` from `web-4`, which is just what a reader needs.
pub fn shorten(names: &[String]) -> Vec<String> {
    let mut documents = HashMap::<&str, f64>::default();
    for name in names {
        let mut words: Vec<&str> = name.split(SEPARATORS).collect();
        words.sort_unstable();
        words.dedup();
        words
            .into_iter()
            .for_each(|word| *documents.entry(word).or_default() += 1.0);
    }
    let shorten_one = |name: &String| {
        let words: Vec<&str> = name.split(SEPARATORS).collect();
        let weight = |word: &str| {
            let frequency =
                words.iter().filter(|&&own| own == word).count() as f64 / words.len() as f64;
            frequency * (names.len() as f64 / documents[word]).ln()
        };
        let is_noise = |word: &str| looks_generated(word) && weight(word) > 0.0;
        let kept: String = name
            .split_inclusive(SEPARATORS)
            .filter(|word| !is_noise(word.trim_end_matches(SEPARATORS)))
            .collect();
        if kept.is_empty() {
            name.clone()
        } else {
            kept.trim_end_matches(SEPARATORS).to_owned()
        }
    };
    names.iter().map(shorten_one).collect()
}

/// Hexadecimal with a digit in it, or from an alphabet without vowels.
fn looks_generated(word: &str) -> bool {
    let is_hash = word.bytes().all(|byte| byte.is_ascii_hexdigit())
        && word.bytes().any(|byte| byte.is_ascii_digit());
    let is_unspeakable = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() && !b"aeiouyAEIOUY".contains(&byte));
    word.len() >= SHORTEST_GENERATED && (is_hash || is_unspeakable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_shorten_to_their_deployments_and_hosts_stay_whole() {
        let names = [
            "web-7d9f8b6c5-x2k4p",
            "web-7d9f8b6c5-qwrtz",
            "cart-api-f209b281-9zq7m",
            "web-4",
            "worker12.east",
        ];
        assert_eq!(
            shorten(&names.map(String::from)),
            ["web", "web", "cart-api", "web-4", "worker12.east"]
        );
    }
}
