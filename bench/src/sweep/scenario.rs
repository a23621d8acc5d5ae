//! What a sweep is asked to do, from options or from a file of `key = value, value` lines.
//!
//! Both go through one reader, so a key means the same in either. Every value is checked as it is
//! read, and an error names the option, or the file's line and key.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::loss::Durability;
use super::setting::{LIST_KEYS, Setting, whole};
use crate::cluster::TopicDefaults;
use crate::error::{During, Error};
use crate::workload::{Workload, within};

const SINGLE_KEYS: [&str; 12] = [
    "repeats",
    "duration",
    "warmup",
    "time-limit",
    "p99",
    "producers",
    "consumers",
    "threads",
    "linger",
    "keys",
    "max-disk",
    "power-cut",
];
const MOST_SETTINGS: usize = 1000;

/// With nothing else to go on: each ack level and five flush policies, in under three minutes.
const SURVEY: [(&str, &str); 5] = [
    ("rate", "5000, top"),
    ("repeats", "2"),
    ("duration", "1s"),
    ("warmup", "250ms"),
    ("time-limit", "170s"),
];
const POLICIES: [(&str, &str); 2] = [
    ("flush-messages", "1, 1000, never"),
    ("flush-ms", "unset, 100"),
];

/// The lists that a sweep crosses, and the load and times that all its runs share.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    key: String,
    values: Vec<String>,
    /// Where it was given, to start an error with.
    place: String,
}

/// A scenario with its defaults filled in and its lists crossed.
pub(super) struct Plan {
    pub(super) settings: Vec<Setting>,
    pub(super) base: Workload,
    pub(super) repeats: u32,
    pub(super) time_limit: Option<Duration>,
    pub(super) p99: Option<Duration>,
    pub(super) cuts_power: bool,
}

impl Default for Plan {
    fn default() -> Plan {
        Plan {
            settings: Vec::new(),
            base: Workload {
                duration: Duration::from_secs(3),
                latency_at: 0,
                ..Workload::default()
            },
            repeats: 3,
            time_limit: None,
            p99: None,
            cuts_power: false,
        }
    }
}

impl Plan {
    /// Has no setting go below the brokers' `min.insync.replicas`.
    pub(super) fn keep_min_insync(&mut self, theirs: Option<&String>) {
        let theirs = theirs.and_then(|text| text.parse().ok());
        for setting in &mut self.settings {
            setting.brokers_min_insync = theirs.filter(|min| *min > 1);
        }
    }

    fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let time =
            || humantime::parse_duration(text).map_err(|_| "expected a time, such as 5ms or 2s");
        match key {
            "repeats" => self.repeats = whole(text)?,
            "duration" => self.base.duration = time()?,
            "warmup" => self.base.warmup = time()?,
            "time-limit" => self.time_limit = Some(time()?),
            "p99" => self.p99 = Some(time()?),
            "producers" => self.base.producers = whole(text)?,
            "consumers" => self.base.consumers = whole(text)?,
            "threads" => self.base.threads = whole(text)?,
            "linger" => self.base.linger = time()?,
            "keys" => self.base.keys = whole(text)?,
            "max-disk" => self.base.max_disk = text.parse::<bytesize::ByteSize>()?.0,
            "power-cut" => {
                let choice = text.to_ascii_lowercase().parse();
                self.cuts_power = choice.map_err(|_| "expected true or false")?;
            }
            _ => unreachable!("{key} is not among the single keys"),
        }
        Ok(())
    }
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

    fn find(&self, key: &str) -> Option<&Entry> {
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

    /// `cluster` is what the brokers give a topic, where they are running already.
    pub(super) fn plan(&self, cluster: Option<&TopicDefaults>) -> Result<Plan, Error> {
        let has = |key| self.has(key);
        let is_survey = !has("p99")
            && self
                .entries
                .iter()
                .all(|entry| SINGLE_KEYS.contains(&&*entry.key));
        let replicas = cluster.map_or(3, |it| it.replicas).to_string();
        let mut defaults = Vec::from_iter(cluster.map(|_| ("replicas", replicas.as_str())));
        if is_survey || has("p99") {
            defaults.push(("acks", if is_survey { "0, 1, all" } else { "1, all" }));
            defaults.push(("replicas", replicas.as_str()));
            if !has("flush-messages") && !has("flush-ms") {
                defaults.extend(POLICIES);
                let unset = Setting::default();
                if cluster.is_some_and(|it| Durability::new(&unset, &it.durability).is_periodic()) {
                    defaults.push(("flush-messages", "1, unset, 1000, never"));
                }
            }
        }
        if is_survey {
            // Whoever chooses the length of the runs doesn't want them cut short.
            let is_timed = ["repeats", "duration", "warmup", "power-cut"]
                .into_iter()
                .any(has);
            defaults.extend(
                SURVEY
                    .into_iter()
                    .filter(|(key, _)| !is_timed || *key != "time-limit"),
            );
        }
        let mut full = self.clone();
        for (key, values) in defaults.into_iter().filter(|(key, _)| !has(key)) {
            full.set(key, values)?;
        }
        full.cross()
    }

    fn cross(mut self) -> Result<Plan, Error> {
        // Brokers' settings have no place in the list, so they change slowest.
        (self.entries).sort_by_key(|entry| LIST_KEYS.iter().position(|key| *key == entry.key));
        let (mut plan, mut crossed) = (Plan::default(), vec![Setting::default()]);
        for entry in &self.entries {
            if SINGLE_KEYS.contains(&&*entry.key) {
                plan.set(&entry.key, &entry.values[0])
                    .map_err(|cause| entry.refuse(&cause))?;
                continue;
            }
            if crossed.len() * entry.values.len() > MOST_SETTINGS {
                return Err(
                    entry.refuse(&format!("the lists make over {MOST_SETTINGS} combinations"))
                );
            }
            for mut setting in std::mem::take(&mut crossed) {
                for value in &entry.values {
                    setting
                        .set(&entry.key, value)
                        .map_err(|cause| entry.refuse(&cause))?;
                    crossed.push(setting.clone());
                }
            }
        }
        for setting in crossed.into_iter().map(Setting::simplified) {
            setting.workload(&plan.base).validate()?;
            if !plan.settings.contains(&setting) {
                plan.settings.push(setting);
            }
        }
        let rate = plan.settings[0].rate;
        let has_one_rate =
            rate.is_some() && plan.settings.iter().all(|setting| setting.rate == rate);
        match self.find("p99") {
            Some(budget) if !has_one_rate => {
                Err(budget.refuse("a budget needs one rate, in records a second"))
            }
            _ => Ok(plan),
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

    fn refuse(&self, problem: &str) -> Error {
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
