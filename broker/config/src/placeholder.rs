//! Finds what a shell, Compose, Kubernetes or a template was meant to fill in, and didn't.
//!
//! Taken as it stands, such text would be a folder that is on no volume, or a password that anyone
//! can guess.

use std::sync::LazyLock;

use regex::Regex;

use super::catalog;
use super::entry::Entry;
use super::error::quote;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"\$\{(?<name>[^}]*)\}|\$\([A-Za-z_][\w -]*\)|\{\{[^{}]+\}\}",
        r"|(?<bare>\$[A-Z][A-Z0-9_]+\b)"
    );
    Regex::new(pattern).expect("a fixed pattern")
});

/// Refuses an entry that has a placeholder. The caller puts the entry's origin before the error.
pub(super) fn check(entry: &Entry) -> Result<(), String> {
    let setting = catalog::by_broker_key(&entry.key).map(|(setting, _)| setting);
    let written = setting.map_or(&*entry.written, |it| it.kind.uncomment(&entry.written));
    // An unknown key may hold a secret too, and a secret may well have a `$` before a capital.
    let is_public = setting.is_some_and(|setting| !setting.is_secret());
    let is_placeholder = |found: &regex::Captures<'_>| match found.name("name") {
        // A rule of `ssl.principal.mapping.rules` names its pattern's groups in this way.
        Some(name) if entry.key.ends_with(".mapping.rules") => {
            let name = name.as_str();
            name.parse::<u8>().is_err() && !written.contains(&format!("<{name}>"))
        }
        _ => is_public || found.name("bare").is_none(),
    };
    let Some(found) = PLACEHOLDER.captures_iter(written).find(is_placeholder) else {
        return Ok(());
    };
    let (subject, shown) = match is_public {
        true => (&*entry.key, quote(&found[0])),
        false if setting.is_some() => (&*entry.key, "such as ${…}".to_owned()),
        false => ("the value", "such as ${…}".to_owned()),
    };
    Err(format!(
        "{subject} has an unresolved placeholder, {shown}; Penstock fills none in, so write the \
         value itself"
    ))
}
