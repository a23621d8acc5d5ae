//! A certificate's subject as Java writes it (RFC 2253), which is what rules and ACLs name.

use x509_parser::der_parser::asn1_rs::ToDer;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

const NAMES: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let mut parts = Vec::new();
    for part in certificate.subject().iter() {
        let attributes = part.iter().map(attribute).collect::<Option<Vec<_>>>()?;
        parts.insert(0, attributes.join("+"));
    }
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let id = attribute.attr_type().to_id_string();
    let name = NAMES
        .iter()
        .find(|known| known.0 == id)
        .map(|known| known.1);
    if let (Some(name), Ok(text)) = (name, attribute.as_str()) {
        return Some(format!("{name}={}", escape(text)));
    }
    let bytes = attribute.attr_value().to_der_vec().ok()?;
    let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    Some(format!("{}=#{hex}", name.unwrap_or(&id)))
}

/// Escapes as RFC 2253 does. Otherwise a value with a comma in it could pass for two attributes.
fn escape(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let mut escaped = String::new();
    for (at, letter) in text.char_indices() {
        if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}
