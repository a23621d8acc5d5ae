//! How the metadata is stored in the quorum's log and snapshots, and sent between nodes.
//!
//! The crate's other types derive nothing from Serde. Each has a *form* here, which the compiler
//! holds to the same fields and variants. The names in a form are the keys of the stored JSON, so
//! users' data depends on them:
//!
//! - To rename a field or a variant, give it `#[serde(rename = "<the stored name>")]` in its form.
//! - A new field needs `#[serde(default)]`, since earlier releases didn't store it. It also needs a
//!   feature level, and must be left out of the JSON below that: see `required_level.rs`.
//! - Ids and log ends also travel between brokers in postcard's encoding, where order counts.
//!
//! The files in `golden/` have every field and variant, and the tests fail if one reads
//! differently.

/// Serializes each type as its form says.
macro_rules! serialize_by_form {
    ($($type:ty => $form:ty,)*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$form>::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$form>::deserialize(deserializer)
            }
        }
    )*};
}

mod access;
mod command;
mod image;
#[cfg(test)]
mod tests;
