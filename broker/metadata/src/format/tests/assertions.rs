//! Checks of a type against a golden file of JSON lines. The quorum's tests include this file too.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A field that is renamed or dropped is missing from what is written back.
pub fn assert_each_line_is_written_back<T: Serialize + DeserializeOwned>(golden: &str) {
    for line in golden.lines() {
        let value: T = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert_eq!(serde_json::to_string(&value).unwrap(), line);
    }
}

/// Serde lists an enum's variants only in the error for an unknown one.
pub fn assert_has_every_variant<T: DeserializeOwned>(golden: &str) {
    let error = serde_json::from_str::<T>(r#""?""#)
        .err()
        .unwrap()
        .to_string();
    let variants = Vec::from_iter(error.split('`').skip(3).step_by(2));
    assert!(variants.len() >= 2, "{error}");
    for variant in variants {
        let is_pinned = golden.contains(&format!("\"{variant}\""));
        assert!(is_pinned, "add a line with {variant} to the golden file");
    }
}
