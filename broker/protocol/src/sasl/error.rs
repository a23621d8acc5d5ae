//! The error of a SASL exchange.

/// Why an exchange failed. It never repeats a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SaslError(pub(super) &'static str);

pub(super) const IMPERSONATION: SaslError = SaslError("a user can't act as another");
