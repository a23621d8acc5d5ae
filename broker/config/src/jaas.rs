//! Reads `sasl.jaas.config`: a login module, a flag, options, and a semicolon.
//!
//! No error repeats any of the text.

use std::collections::BTreeMap;
use std::fmt;

use penstock_protocol::sasl::{Login, Mechanism};

/// Text that stays out of logs.
#[derive(Clone, Default, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[derive(Default)]
pub(super) struct Jaas {
    /// `username` and `password`.
    pub own: Option<Credentials>,
    /// From the options `user_<name>`.
    pub users: BTreeMap<String, Secret>,
}

#[derive(Clone)]
pub(super) struct Credentials {
    pub user: String,
    pub password: Secret,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

impl Jaas {
    /// The error goes after the key in a message.
    pub fn parse(text: &str) -> Result<Jaas, &'static str> {
        const FORM: &str = r#"must be of the form MODULE required name="value" ...;"#;
        let tokens = tokens(text).ok_or("has a quote that isn't closed")?;
        let [
            Token::Text(module),
            Token::Text(_),
            options @ ..,
            Token::End,
        ] = &tokens[..]
        else {
            return Err(FORM);
        };
        if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
            return Err("must name PlainLoginModule or ScramLoginModule");
        }
        let mut jaas = Jaas::default();
        let mut user = None;
        let mut password = None;
        for option in options.chunks(3) {
            let [Token::Text(name), Token::Equals, Token::Text(value)] = option else {
                return Err(FORM);
            };
            let secret = Secret(value.clone());
            match (name.as_str(), name.strip_prefix("user_")) {
                _ if value.is_empty() => return Err("has an option whose value is empty"),
                ("username", _) => user = Some(secret.0),
                ("password", _) => password = Some(secret),
                (_, Some(name)) => drop(jaas.users.insert(name.to_owned(), secret)),
                ("serviceName" | "debug", _) => {}
                _ => return Err("has an option other than username, password and user_NAME"),
            }
        }
        if user.is_some() != password.is_some() {
            return Err("needs both username and password, or neither");
        }
        jaas.own = user
            .zip(password)
            .map(|(user, password)| Credentials { user, password });
        Ok(jaas)
    }

    pub fn login(&self, mechanism: Mechanism) -> Option<Login> {
        let Credentials { user, password } = self.own.as_ref()?;
        Some(Login::new(mechanism, user, &password.0))
    }
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        let mut word = String::new();
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => loop {
                match chars.next()? {
                    '\\' => word.push(chars.next()?),
                    last if last == first => break tokens.push(Token::Text(word)),
                    other => word.push(other),
                }
            },
            space if space.is_whitespace() => {}
            _ => {
                word.push(first);
                let is_part = |it: &char| !it.is_whitespace() && !"=;\"'".contains(*it);
                word.extend(std::iter::from_fn(|| chars.next_if(is_part)));
                tokens.push(Token::Text(word));
            }
        }
    }
    Some(tokens)
}
