//! What a sweep is asked to do, from options or from a file of `key = value, value` lines.
//!
//! Both go through one reader, so a key means the same in either. Every value is checked as it is
//! read, and an error names the option, or the file's line and key.

use std::fs;
use std::path::Path;

use super::plan::{Plan, SINGLE_KEYS};
use super::setting::{LIST_KEYS, Setting};
use crate::error::{During, Error};
use crate::workload::within;

/// The lists that a sweep crosses, and the load and times that all its runs share.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub(super) entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) values: Vec<String>,
    /// Where it was given, to start an error with.
    place: String,
}

/// Checks one value among others that fit with any.
fn check(key: &str, text: &str) -> Result<(), String> {
    let mut plan = Plan::default();
    let mut setting = Setting {
        batch_records: 1,
        record_size: 16,
        ..Setting::default()
    };
    match SINGLE_KEYS.contains(&key) {
        true => plan.set(key, text)?,
        false => setting.set(key, text)?,
    }
    let checked =
        within("--repeats", plan.repeats, 1, 1000).and(setting.workload(&plan.base).validate());
    checked.map_err(|error| error.to_string().replace(&format!("--{key}"), "it"))
}

impl Scenario {
    /// Reads a scenario file.
    pub fn read(path: &Path) -> Result<Scenario, Error> {
        let bytes = fs::read(path).during(format_args!("read {}", path.display()))?;
        Scenario::parse(&path.display().to_string(), &bytes)
    }

    fn parse(name: &str, bytes: &[u8]) -> Result<Scenario, Error> {
        let mut scenario = Scenario::default();
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            }
            if line.contains(['\0', char::REPLACEMENT_CHARACTER]) {
                return Err(Error::Options(format!(
                    "{name}:{number}: this line is not UTF-8 text: save the file as that"
                )));
            }
            let Some((key, values)) = line.split_once(['=', ':']) else {
                let problem = "expected `key = value, value`";
                return Err(Error::Options(format!(
                    "{name}:{number}: {line}: {problem}"
                )));
            };
            let place = format!("{name}:{number}: {}", key.trim());
            let entry = Entry::new(key.trim(), values, place)?;
            if let Some(first) = scenario.find(&entry.key) {
                return Err(entry.refuse(&format!("it was already given at {}", first.place)));
            }
            entry.refuse_thousands(values)?;
            scenario.entries.push(entry);
        }
        match scenario.entries.is_empty() {
            true => Err(Error::Options(format!("{name} has no `key = value` line"))),
            false => Ok(scenario),
        }
    }

    /// Gives a key, which is an option's name or a broker's setting, the comma-separated `values`
    /// in place of any that it had.
    pub fn set(&mut self, key: &str, values: &str) -> Result<(), Error> {
        let place = if key.contains('.') {
            format!("--vary {key}")
        } else {
            format!("--{key}")
        };
        let entry = Entry::new(key, values, place)?;
        self.entries.retain(|other| other.key != entry.key);
        self.entries.push(entry);
        Ok(())
    }

    pub(super) fn find(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// Starts a broker's complaint with the place of the setting that it names, if it names one.
    pub(super) fn blame(&self, error: &Error) -> String {
        let text = error.to_string();
        let named = |entry: &&Entry| entry.key.contains('.') && text.contains(&entry.key);
        match self.entries.iter().find(named) {
            Some(entry) => format!("{}: {text}", entry.place),
            None => text,
        }
    }
}

impl Entry {
    fn new(key: &str, values: &str, place: String) -> Result<Entry, Error> {
        let spelled = key.to_ascii_lowercase().replace(['.', '_'], "-");
        let ours = (LIST_KEYS.into_iter().chain(SINGLE_KEYS)).find(|key| *key == spelled);
        let unquoted = |value: &str| value.trim().trim_matches(['"', '\'']).to_owned();
        let values = values
            .trim()
            .trim_start_matches('[')
            .trim_end_matches([']', ',']);
        let entry = Entry {
            key: ours.unwrap_or(key).to_owned(),
            values: values.split(',').map(unquoted).collect(),
            place,
        };
        if ours.is_none() && !key.contains('.') {
            let keys = [&LIST_KEYS[..], &SINGLE_KEYS].concat().join(", ");
            return Err(entry.refuse(&format!("the keys are {keys}, and brokers' settings")));
        }
        if SINGLE_KEYS.contains(&&*entry.key) && entry.values.len() > 1 {
            return Err(entry.refuse("it takes one value"));
        }
        for value in &entry.values {
            if value.is_empty() {
                return Err(entry.refuse("a value is missing"));
            }
            check(&entry.key, value)
                .map_err(|cause| entry.refuse(&format!("`{value}`: {cause}")))?;
        }
        Ok(entry)
    }

    /// `1,500` is one number to some and two to others.
    fn refuse_thousands(&self, values: &str) -> Result<(), Error> {
        let digits =
            |text: &mut dyn Iterator<Item = char>| text.take_while(char::is_ascii_digit).count();
        let items = Vec::from_iter(values.split(','));
        let is_ambiguous = |pair: &&[&str]| {
            (1..=3).contains(&digits(&mut pair[0].chars().rev()))
                && digits(&mut pair[1].chars()) == 3
        };
        match items.windows(2).find(is_ambiguous) {
            Some(pair) => Err(self.refuse(&format!(
                "`{}` could be one number or two: drop the comma, or put a space after it",
                pair.join(",").trim()
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn refuse(&self, problem: &str) -> Error {
        Error::Options(format!("{}: {problem}", self.place))
    }
}

#[cfg(test)]
mod tests {
    use super::super::setting::Labels;
    use super::*;

    fn labels(plan: &Plan) -> Vec<String> {
        let labels = Labels::among(&plan.settings);
        plan.settings
            .iter()
            .map(|setting| labels.of(setting))
            .collect()
    }

    #[test]
    fn a_file_is_crossed_however_it_was_saved() {
        for text in [
            "num.shards = 1, 2\nflush-messages = 1, never\nflush-ms = 10, 200\nrecord-size = 4KiB\nrepeats = 7",
            "\u{feff}# Shards\r\nRepeats: 7 # odd\r\n\r\n flush.ms=[10, 200]\r\nflush_messages\t= 1, \"Never\",\rrecord-size = 4 kib\nnum.shards=1,2\r\n",
        ] {
            let plan = Scenario::parse("f", text.as_bytes())
                .unwrap()
                .plan(None)
                .unwrap();
            let policies = ["1", "never flush.ms=10", "never flush.ms=200"];
            let expected =
                [1, 2].map(|n| policies.map(|p| format!("num.shards={n} flush.messages={p}")));
            assert_eq!(labels(&plan), expected.concat());
            assert_eq!(
                (plan.repeats, plan.settings[0].record_size, plan.time_limit),
                (7, 4096, None)
            );
        }
    }

    #[test]
    fn a_comment_may_be_in_any_encoding_but_a_value_must_decode() {
        let utf16 = "\u{feff}broker.rack = é\r\n".encode_utf16();
        let utf16 = Vec::from_iter(utf16.flat_map(u16::to_le_bytes));
        for bytes in [&utf16[..], b"broker.rack = \xc3\xa9 # caf\xe9"] {
            assert_eq!(
                Scenario::parse("f", bytes).unwrap().entries[0].values,
                ["é"]
            );
        }
        for bytes in [&b"\nbroker.rack = \xe9"[..], b"\n\0a\0"] {
            let error = Scenario::parse("f", bytes).unwrap_err().to_string();
            assert!(error.starts_with("f:2: this line is not UTF-8"), "{error}");
        }
    }

    #[test]
    fn a_bad_line_is_named_with_its_key() {
        for (line, expected) in [
            ("partitons = 4", "partitons: the keys are rate, "),
            ("partitions 4", "partitions 4: expected `key = value"),
            ("partitions = 4, 0", "partitions: `0`: it must be from 1"),
            ("partitions = 4 8", "partitions: `4 8`: expected a whole"),
            ("partitions =", "partitions: a value is missing"),
            ("replicas = 70000", "replicas: `70000`: that is too large"),
            (
                "rate = 10,000",
                "rate: `000`: expected a whole number, with no separator",
            ),
            (
                "rate = 20, 1,500",
                "rate: `1,500` could be one number or two",
            ),
            (
                "record-size = 100.000",
                "record-size: `100.000`: expected a size",
            ),
            (
                "flush.messages = 0",
                "flush.messages: `0`: expected a whole number from 1",
            ),
            ("duration = 5", "duration: `5`: expected a time"),
            ("repeats = 2, 3", "repeats: it takes one value"),
            ("repeats = 0", "repeats: `0`: it must be from 1"),
            ("ACKS = 1", "ACKS: it was already given at f:1"),
            ("p99 = 5ms", "p99: a budget needs one rate"),
        ] {
            let plan = Scenario::parse("f", format!("acks = all\r\n\n{line}").as_bytes())
                .and_then(|s| s.plan(None));
            let error = plan.err().expect(line).to_string();
            assert!(error.starts_with(&format!("f:3: {expected}")), "{error}");
        }
    }

    #[test]
    fn with_no_lists_every_ack_level_and_policy_fits_in_three_minutes() {
        let plan = Scenario::default().plan(None).unwrap();
        assert_eq!(plan.settings.len(), 2 * 3 * 5);
        assert_eq!(
            labels(&plan)[29],
            "rate=top acks=all flush.messages=never flush.ms=100"
        );
        let runs = plan.repeats * plan.settings.len() as u32;
        let limit = plan.time_limit.unwrap();
        assert!((plan.base.duration + plan.base.warmup) * runs < limit && limit.as_secs() < 180);
    }
}
