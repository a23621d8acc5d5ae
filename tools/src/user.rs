//! `penstock user`: the SCRAM credentials that the cluster stores.

use std::io::{self, BufRead, IsTerminal};

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use penstock_client::{Route, Router, check, text};
use penstock_protocol::sasl::{Mechanism, salt_from, salted_password};
use serde::Serialize;
use serde_json::json;

use crate::error::{Error, Result};
use crate::remote;
use crate::terminal::{Consent, Format, Table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock user set alice --command-config admin.properties
  penstock user list --command-config admin.properties")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the stored users, which leaves out those in sasl.jaas.config
    #[command(after_help = "\
Examples:
  penstock user list")]
    List,
    /// Create a user or change its password, which is asked for or read from standard input
    #[command(after_help = "\
Examples:
  penstock user set alice
  penstock user set billing --mechanism SCRAM-SHA-512 < password.txt")]
    Set {
        /// The user
        name: String,
        /// The mechanisms that it may use; its credential for any other is deleted
        #[arg(long, value_delimiter = ',', value_parser = scram)]
        #[arg(default_value = "SCRAM-SHA-256,SCRAM-SHA-512")]
        mechanism: Vec<Mechanism>,
        /// Rounds of hashing
        #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(4096..=16384))]
        iterations: u32,
    },
    /// Delete a user's credentials; its ACLs and open connections stay
    #[command(after_help = "\
Examples:
  penstock user delete alice --yes")]
    Delete {
        /// The user
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Serialize)]
struct Listed {
    name: String,
    mechanism: &'static str,
    iterations: i32,
    #[serde(skip)]
    code: i8,
}

fn scram(name: &str) -> std::result::Result<Mechanism, &'static str> {
    let mechanism = Mechanism::named(name).filter(|it| it.scram_code().is_some());
    mechanism.ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}

pub fn run(options: Options) -> Result {
    let (router, format) = (&mut options.remote.connect()?, options.format);
    let stored = stored(router).map_err(|cause| cause.context("cannot list the users"))?;
    match options.command {
        Command::List => format.show(&stored, |stored| {
            let mut table = Table::new(["user", "mechanism", "iterations"]);
            (stored.iter()).for_each(|it| table.row([&it.name, &it.mechanism, &it.iterations]));
            table
        }),
        Command::Set {
            name,
            mut mechanism,
            iterations,
        } => {
            mechanism.sort();
            mechanism.dedup();
            let password = read_password(&name)?;
            let new = mechanism.iter().map(|&mechanism| {
                let salt = salt_from(None).into_bytes();
                let salted = salted_password(mechanism, &password, &salt, iterations);
                ScramCredentialUpsertion::default()
                    .with_name(text(&name))
                    .with_mechanism(mechanism.scram_code().unwrap_or_default())
                    .with_iterations(iterations as i32)
                    .with_salt(salt.into())
                    .with_salted_password(salted.into())
            });
            replace(router, &name, &stored, new.collect())?;
            format.show(&json!({"set": name}), |_| {
                format!("Set the password of {name}.")
            })
        }
        Command::Delete { name, consent } => {
            if stored.iter().all(|it| it.name != name) {
                return Err(Error::new(format!("there is no stored user {name}")));
            }
            consent.ask(&format!("delete the user {name}"))?;
            replace(router, &name, &stored, Vec::new())?;
            format.show(&json!({"deleted": name}), |_| format!("Deleted {name}."))
        }
    }
}

fn stored(router: &mut Router) -> Result<Vec<Listed>> {
    let response = router.retry(|router| {
        let response = router.send(
            Route::Any,
            &DescribeUserScramCredentialsRequest::default().with_users(None),
        )?;
        check(response.error_code, response.error_message.as_ref()).map(|()| response)
    })?;
    let listed = response.results.iter().flat_map(|user| {
        user.credential_infos.iter().map(|credential| Listed {
            name: user.user.to_string(),
            mechanism: Mechanism::of_scram_code(credential.mechanism)
                .map_or("unknown", Mechanism::name),
            iterations: credential.iterations,
            code: credential.mechanism,
        })
    });
    Ok(listed.collect())
}

/// Leaves the user with only the `new` credentials, so that no old password lingers.
fn replace(
    router: &mut Router,
    name: &str,
    stored: &[Listed],
    new: Vec<ScramCredentialUpsertion>,
) -> Result {
    let is_stale =
        |old: &&Listed| old.name == name && new.iter().all(|it| it.mechanism != old.code);
    let deletions = stored.iter().filter(is_stale).map(|old| {
        (ScramCredentialDeletion::default().with_name(text(name))).with_mechanism(old.code)
    });
    let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions.collect());
    let results = router.change(&request.with_upsertions(new))?.results;
    (results
        .iter()
        .try_for_each(|it| check(it.error_code, it.error_message.as_ref())))
    .map_err(|cause| cause.context(format!("cannot change the user {name}")))?;
    Ok(())
}

/// Never an option, since those show in the list of processes.
fn read_password(user: &str) -> Result<String> {
    let read = match io::stdin().is_terminal() {
        true => rpassword::prompt_password(format!("New password for {user}: ")),
        false => read_first_line(),
    };
    match read.map_err(|cause| Error::new(cause).context("cannot read the password"))? {
        password if password.is_empty() => Err(Error::new("the password is empty")),
        password => Ok(password),
    }
}

/// The input may be a file that an editor saved with a byte-order mark.
fn read_first_line() -> io::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut bytes)?;
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other("it is not UTF-8 text"));
    }
    Ok(text.lines().next().unwrap_or_default().to_owned())
}
