//! Finds the real key that an unknown one was meant to be.
//!
//! A match stops the start, so the rules are narrow: a plug-in's or a vendor's key must not match.

/// Words that people put in front of a real key.
const PREFIXES: &[&str] = &[
    "kafka.",
    "penstock.",
    "cfg.",
    "server.",
    "broker.",
    "topic.",
    "producer.",
    "consumer.",
    "default.",
    "log.",
];

/// The key in lower case, with a dot between its words and no other punctuation.
pub(super) fn plain(key: &str) -> String {
    let words = key
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(".").to_lowercase()
}

/// The key, then what is left as each stray first word is taken off.
pub(super) fn unprefixed(key: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(key), |key| {
        PREFIXES.iter().find_map(|p| key.strip_prefix(p))
    })
}

/// The key nearest to `key`. All keys match by their letters; the `preferred` ones win ties,
/// and match by their words too.
pub(super) fn nearest(
    key: &str,
    preferred: &[&'static str],
    others: impl Iterator<Item = &'static str>,
) -> Option<&'static str> {
    if key.len() > 200 {
        return None;
    }
    let key = plain(key);
    let all: Vec<_> = preferred.iter().copied().chain(others).collect();
    let distance = |real: &&str| strsim::osa_distance(&key, real);
    let max_typos = (key.len() / 5).min(2);
    unprefixed(&key)
        .find_map(|key| all.iter().copied().find(|&real| real == key))
        .or_else(|| {
            all.iter()
                .copied()
                .min_by_key(distance)
                .filter(|real| distance(real) <= max_typos)
        })
        .or_else(|| {
            preferred
                .iter()
                .copied()
                .filter(|real| shares_words(&key, real))
                .min_by_key(distance)
        })
}

/// Whether `key` is `real` with its words reordered, one left out, or another last word.
fn shares_words(key: &str, real: &str) -> bool {
    let key: Vec<_> = key.split('.').collect();
    let real: Vec<_> = real.split('.').collect();
    let count = key.len();
    let same_count = key.len() == real.len();
    let within = key.iter().all(|word| real.contains(word));
    (count >= 2 && within && (same_count || count + 1 == real.len()))
        || (count >= 3 && same_count && key[..count - 1] == real[..count - 1])
}
