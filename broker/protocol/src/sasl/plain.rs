//! A server's side of PLAIN (RFC 4616).

use super::error::{IMPERSONATION, SaslError};

/// The user and the password in a PLAIN token.
pub fn read_plain(token: &[u8]) -> Result<(&str, &str), SaslError> {
    let malformed = SaslError("the PLAIN token is malformed");
    let text = str::from_utf8(token).map_err(|_| malformed)?;
    match text.splitn(4, '\0').collect::<Vec<_>>()[..] {
        [acts_as, user, _] if !acts_as.is_empty() && acts_as != user => Err(IMPERSONATION),
        [_, user, password] if !user.is_empty() && !password.is_empty() => Ok((user, password)),
        _ => Err(malformed),
    }
}
