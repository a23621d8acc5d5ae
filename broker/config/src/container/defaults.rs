//! What a container uses where no file, variable or override says otherwise.
//!
//! Penstock's image gives its defaults in the `PENSTOCK_IMAGE_*` variables.

use std::fs;
use std::path::{Path, PathBuf};

use super::variables::Variables;
use crate::entry::{Entry, has};
use crate::error::Origin;
use crate::list::items;

const SETTINGS_FILES: &str = "PENSTOCK_IMAGE_SETTINGS_FILES";
const LOG_DIRS: &str = "PENSTOCK_IMAGE_LOG_DIRS";
/// Where Kafka's images keep their data, and so where compose files mount its volume.
const KAFKA_LOG_DIRS: &str = "PENSTOCK_IMAGE_KAFKA_LOG_DIRS";
const LISTENERS: &str = "PENSTOCK_IMAGE_LISTENERS";
const ADVERTISED: &str = "PENSTOCK_IMAGE_ADVERTISED_LISTENERS";
pub(super) const VARIABLES: [&str; 5] = [
    SETTINGS_FILES,
    LOG_DIRS,
    KAFKA_LOG_DIRS,
    LISTENERS,
    ADVERTISED,
];

/// A mount at one of these says nothing of where data is meant to go.
const SYSTEM_MOUNTS: [&str; 4] = ["/", "/tmp", "/var", "/var/lib"];

/// The settings file that is mounted where an image looks for one.
pub(crate) fn settings_file(variables: &Variables) -> Option<PathBuf> {
    let mut paths = items(variables.get(SETTINGS_FILES)?).map(PathBuf::from);
    // A file that may be there but can't be reached is an error to report, not one to pass over.
    paths.find(|path| path.try_exists().unwrap_or(true))
}

pub(crate) fn add_defaults(variables: &Variables, entries: &mut Vec<Entry>) {
    entries.extend(listeners_from_advertised(entries));
    let default = |key, name: &str| {
        let origin = Origin::Variable(name.to_owned());
        Some(Entry::new(key, variables.get(name)?, origin))
    };
    // The image's address is that of its own listener, and is of no use to other nodes.
    let is_addressed = [
        "listeners",
        "advertised.listeners",
        "controller.quorum.voters",
        "controller.quorum.bootstrap.servers",
    ];
    if !is_addressed.iter().any(|key| has(entries, key)) {
        entries.extend(default("advertised.listeners", ADVERTISED));
    }
    if !has(entries, "listeners") {
        entries.extend(default("listeners", LISTENERS));
    }
    if !has(entries, "log.dirs") && !has(entries, "log.dir") {
        entries.extend(kafka_volume(variables).or_else(|| default("log.dirs", LOG_DIRS)));
    }
}

/// Apache's and Confluent's images listen on every interface, at the ports that they advertise.
fn listeners_from_advertised(entries: &[Entry]) -> Option<Entry> {
    let advertised = entries.iter().find(|entry| {
        matches!(&entry.origin, Origin::Variable(name) if name == "KAFKA_ADVERTISED_LISTENERS")
    });
    let advertised = advertised.filter(|_| !has(entries, "listeners"))?;
    let wildcard = |item: &str| {
        let (name, address) = item.split_once("://")?;
        Some(format!("{name}://0.0.0.0:{}", address.rsplit_once(':')?.1))
    };
    let listeners: Option<Vec<_>> = items(&advertised.value).map(wildcard).collect();
    let origin = advertised.origin.clone();
    Some(Entry::new("listeners", &listeners?.join(","), origin))
}

/// The data folder on a volume that was mounted for Kafka's image, unless Penstock's own is in use.
fn kafka_volume(variables: &Variables) -> Option<Entry> {
    let folders = variables.get(KAFKA_LOG_DIRS)?;
    let own = variables.get(LOG_DIRS).map(Path::new);
    if own.is_some_and(|own| own.join("identity.json").exists()) {
        return None;
    }
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let folder = mounted(folders, &String::from_utf8_lossy(&mounts))?;
    let origin = Origin::Variable(KAFKA_LOG_DIRS.to_owned());
    Some(Entry::new("log.dirs", folder, origin))
}

/// The first of `folders` that is on a mount of its own. `mounts` has the form of `/etc/fstab`.
fn mounted<'a>(folders: &'a str, mounts: &str) -> Option<&'a str> {
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    let points = Vec::from_iter(points.filter(|point| !SYSTEM_MOUNTS.contains(point)));
    items(folders).find(|folder| points.iter().any(|it| Path::new(folder).starts_with(it)))
}

#[cfg(test)]
mod tests {
    use super::mounted;

    #[test]
    fn data_goes_to_the_volume_that_was_mounted_for_kafka() {
        let folders = "/var/lib/kafka/data,/bitnami/kafka/data,/tmp/kafka-logs";
        for (point, expected) in [
            ("/var/lib/kafka/data", Some("/var/lib/kafka/data")),
            ("/bitnami", Some("/bitnami/kafka/data")),
            ("/tmp/kafka-logs", Some("/tmp/kafka-logs")),
            ("/bitnami/kafka/config", None),
            ("/var/lib/kaf", None),
            ("/tmp", None),
        ] {
            let mounts = format!("overlay / overlay rw 0 0\n/dev/vda {point} ext4 rw 0 0\n");
            assert_eq!(mounted(folders, &mounts), expected, "{point}");
        }
    }
}
