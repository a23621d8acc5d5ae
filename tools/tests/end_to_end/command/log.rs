//! `penstock log`, on folders that real brokers wrote and then open again.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use serde_json::{Value, json};

use super::run::{Cli, Outcome, column, numbers};
use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::cluster::nodes::{Cluster, Role};
use crate::driver::{Driver, PRODUCE, Topic};

/// Three batches fill a segment.
const SEGMENT: (&str, &str) = ("segment.bytes", "1024");
const BATCH_BYTES: usize = 320;

fn batch(offset: i64) -> Batch {
    Batch::of(&[format!("{offset:<250}")])
}

/// A broker with offsets 0 to 8, a batch each, in three segments.
fn filled() -> (Broker, Topic, PathBuf) {
    let broker = Broker::start(&[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[SEGMENT]);
    for offset in 0..9 {
        assert_eq!(driver.produce(&topic, 0, &batch(offset)), Ok(offset));
    }
    let folder = broker.partition_folder(&topic.name, 0);
    (broker, topic, folder)
}

fn segment(folder: &Path, base: i64) -> PathBuf {
    folder.join(format!("{base:020}.log"))
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Changes one byte of the batch at `offset`.
fn flip(folder: &Path, offset: usize, byte: usize) {
    let path = segment(folder, offset as i64 / 3 * 3);
    edit(&path, |bytes| {
        bytes[offset % 3 * BATCH_BYTES + byte] ^= 0x40
    });
}

/// Every file under a folder, by its path from there.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match fs::read(entry.path()) {
            Ok(bytes) => drop(all.insert(name, bytes)),
            Err(_) => all.extend(
                contents(&entry.path())
                    .into_iter()
                    .map(|(it, bytes)| (name.join(it), bytes)),
            ),
        }
    }
    all
}

fn log(line: &str, path: &Path) -> Outcome {
    Cli::offline().run(&format!("log {line} {}", path.display()))
}

/// The first and following offset of each stretch in a JSON list.
fn stretches(list: &Value) -> Vec<[i64; 2]> {
    let bounds = |one: &Value| ["start_offset", "end_offset"].map(|end| one[end].as_i64().unwrap());
    list.as_array().unwrap().iter().map(bounds).collect()
}

/// The offsets that a consumer gets, each of which must have its own value.
fn served(broker: &Broker, topic: &Topic) -> Vec<i64> {
    let line = format!("consume {} --until-end --show offset", *topic.name);
    let rows = Cli::at(&broker.address()).run(&line).rows(0);
    Vec::from_iter(rows.iter().map(|row| {
        let (offset, value) = row.split_once(' ').unwrap();
        assert_eq!(offset, value);
        offset.parse::<i64>().unwrap()
    }))
}

#[test]
fn dump_shows_batches_and_records_and_goes_on_past_damage() {
    let (mut broker, topic, folder) = filled();
    let line = format!("produce {} -k k -H h=1 --compression zstd", *topic.name);
    Cli::at(&broker.address()).feed(&line, numbers(9..11)).ok();
    log("dump -n 1", &folder).says(0, "a broker is using this folder");
    broker.terminate();

    let dumped = log("dump --from 10", &folder).ok();
    let lines = Vec::from_iter(dumped.lines());
    assert!(
        lines[1].starts_with("batch 9 to 10 at byte 0: 2 records, "),
        "{dumped}"
    );
    assert!(
        lines[1].contains(", zstd, producer ") && lines[3].ends_with("Z\tk\th=1\t10"),
        "{dumped}"
    );
    let batches = |outcome: Outcome, status| -> Value {
        let text = outcome.text(status);
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .collect()
    };
    let middle = batches(log("dump --json", &segment(&folder, 3)), 0);
    assert_eq!(
        column(&middle, "position"),
        json!([0, BATCH_BYTES, 2 * BATCH_BYTES])
    );
    assert_eq!(
        middle[1]["records"][0]["value"].as_str().unwrap().trim(),
        "4"
    );

    flip(&folder, 4, 100);
    let damaged = log("dump --json --no-records --from 2 --count 4", &folder);
    damaged.says(
        3,
        "00000000000000000003.log at byte 320: record batch has checksum",
    );
    assert_eq!(
        column(&batches(damaged, 3), "start_offset"),
        json!([2, 3, 5, 6])
    );
    log("dump", broker.folder()).fails("name a partition's folder");
    log("verify", &broker.folder().join("quorum")).fails("neither a data folder nor");
}

#[test]
fn each_kind_of_damage_is_found_and_costs_an_only_replica_just_its_batches() {
    type Damage = fn(&Path);
    let cases: [(&str, Damage, &[[i64; 2]]); 10] = [
        ("a record", |at| flip(at, 4, 200), &[[4, 5]]),
        ("a base offset", |at| flip(at, 1, 7), &[[1, 2]]),
        ("a length", |at| flip(at, 6, 11), &[[6, 7]]),
        ("an epoch", |at| flip(at, 3, 15), &[[3, 4]]),
        (
            "a magic, twice",
            |at| [0, 8].into_iter().for_each(|it| flip(at, it, 16)),
            &[[0, 1], [8, 9]],
        ),
        (
            "two batches zeroed",
            |at| edit(&segment(at, 3), |it| it[10..400].fill(0)),
            &[[3, 5]],
        ),
        (
            "a short file",
            |at| edit(&segment(at, 0), |it| it.truncate(BATCH_BYTES)),
            &[[1, 3]],
        ),
        (
            "a long file",
            |at| edit(&segment(at, 3), |it| it.extend([7; 99])),
            &[[6, 6]],
        ),
        (
            "a missing file",
            |at| fs::remove_file(segment(at, 3)).unwrap(),
            &[[3, 6]],
        ),
        (
            "a missing last file",
            |at| fs::remove_file(segment(at, 6)).unwrap(),
            &[[6, 9]],
        ),
    ];
    let (mut broker, topic, folder) = filled();
    broker.terminate();
    let sound = contents(&folder);
    log("verify", broker.folder()).shows(0, &format!("{}-0 0 9 9 9 ok", *topic.name));
    assert_eq!(log("repair", &folder).ok(), "There is no damage.\n");

    for (kind, damage, lost) in cases {
        fs::remove_dir_all(&folder).unwrap();
        fs::create_dir(&folder).unwrap();
        sound
            .iter()
            .for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
        damage(&folder);
        let damaged = contents(&folder);
        let found = log("verify --json", broker.folder()).json(3);
        assert_eq!(stretches(&found["partitions"][0]["damage"]), lost, "{kind}");

        let repaired = log("repair --only-replica --yes --json", &folder).json(0);
        log("verify", &folder).ok();
        broker.restart(&[]);
        let is_kept = |offset: &i64| !lost.iter().any(|[from, to]| (from..to).contains(&offset));
        assert_eq!(
            served(&broker, &topic),
            Vec::from_iter((0..9).filter(is_kept)),
            "{kind}"
        );
        let mut driver = Driver::connect(&broker.address());
        assert_eq!(
            driver.produce(&topic, 0, &Batch::of(&["9"])),
            Ok(9),
            "{kind}"
        );
        broker.terminate();
        let original = repaired["partitions"][0]["original"].as_str().unwrap();
        assert!(contents(Path::new(original)) == damaged, "{kind}");
    }
}

#[test]
fn repair_needs_the_lock_and_a_yes_and_then_cuts_at_the_damage() {
    let (mut broker, topic, folder) = filled();
    flip(&folder, 4, 200);
    log("repair --yes", &folder).fails("a broker is using");
    broker.terminate();
    let before = contents(broker.folder());
    log("repair --dry-run --yes", &folder).shows(0, "Drops offsets 4 to 8, the rest of the log.");
    log("repair", &folder).shows(1, "That includes 4 undamaged offsets");
    assert!(contents(broker.folder()) == before);

    let mut repair = Cli::offline().start(&format!("log repair {}", broker.folder().display()));
    repair.wait_until_told("Type yes");
    let mut intruder = broker.run(&["serve"]);
    assert!(!intruder.wait().success() && intruder.log().contains("another process is using it"));
    repair.write("yes\n");
    repair.finish().shows(0, "Repaired 1 partition.");
    broker.restart(&[]);
    assert_eq!(served(&broker, &topic), [0, 1, 2, 3]);
}

#[test]
fn a_repair_brings_no_deleted_record_back() {
    let (mut broker, topic, folder) = filled();
    let partition = DeleteRecordsPartition::default().with_offset(2);
    let deleted = DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![deleted])
        .with_timeout_ms(60_000);
    let response = Driver::connect(&broker.address()).call(2, &request);
    assert_eq!(response.topics[0].partitions[0].low_watermark, 2);
    broker.terminate();
    flip(&folder, 0, 200);
    flip(&folder, 7, 200);
    log("repair --yes", &folder).shows(0, "Drops offsets 7 to 8");
    broker.restart(&[]);
    assert_eq!(served(&broker, &topic), [2, 3, 4, 5, 6]);
}

/// A broker that was killed, with offsets 0 to 8 in its first partition, and its journal's file.
fn crashed() -> (Broker, Topic, PathBuf) {
    let mut broker = Broker::start(&["num.shards=1", "log.journal.bytes=4194304"]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(16, &[]);
    let journal = broker.folder().join("journal");
    let used = || {
        let name = topic.name.as_bytes();
        let has_entries = |bytes: Vec<u8>| bytes.windows(name.len()).any(|it| it == name);
        let mut files = fs::read_dir(&journal).ok()?.flatten().map(|it| it.path());
        files.find(|path| fs::read(path).is_ok_and(has_entries))
    };
    // The journal is made in the background, once something could have used it.
    let all = |value: i64| Vec::from_iter((1..16).map(|index| (index, batch(value).encode())));
    wait_until("a journal", || {
        driver.call(PRODUCE, &topic.produce(&all(0)));
        used().is_some()
    });
    for offset in 0..9 {
        let batches = [all(offset), vec![(0, batch(offset).encode())]].concat();
        driver.call(PRODUCE, &topic.produce(&batches));
    }
    broker.kill();
    let file = used().unwrap();
    (broker, topic, file)
}

fn first_partition(broker: &Broker, topic: &Topic) -> Vec<String> {
    let line = format!("consume {} --partition 0 --until-end", *topic.name);
    Cli::at(&broker.address()).run(&line).rows(0)
}

#[test]
fn an_unreplayed_journal_is_announced_and_left_alone_until_a_repair_needs_it() {
    let (mut broker, topic, _) = crashed();
    let [folder, other] = [0, 1].map(|index| broker.partition_folder(&topic.name, index));
    // As after a power cut, the segment lacks what only the journal has synced.
    edit(&segment(&folder, 0), |bytes| {
        bytes.truncate(8 * BATCH_BYTES + 30)
    });
    let before = contents(broker.folder());
    log("dump", &folder).says(0, "the journal has not been replayed");
    let verified = log("verify", &folder);
    verified.says(0, "the journal has not been replayed");
    verified.shows(0, &format!("{}-0 0 8 8 8 torn tail", *topic.name));
    assert!(contents(broker.folder()) == before);

    fs::remove_file(segment(&other, 0)).unwrap();
    log("repair --yes", &other).says(0, "must be replayed first");
    log("verify", &folder).shows(0, &format!("{}-0 0 9 9 9 ok", *topic.name));
    broker.restart(&[]);
    assert_eq!(first_partition(&broker, &topic).len(), 9);
}

#[test]
fn a_damaged_journal_is_replayed_and_set_aside() {
    let (mut broker, topic, journal) = crashed();
    edit(&journal, |bytes| bytes[4096..][..24].fill(0));
    log("verify", broker.folder()).says(3, "damage in the journal");
    let folder = broker.partition_folder(&topic.name, 0);
    log("repair --yes", &folder).shows(0, "Replayed what was sound in the journal.");
    assert!(journal.with_extension("damaged").exists());
    log("verify", broker.folder()).ok();
    broker.restart(&[]);
    assert_eq!(first_partition(&broker, &topic).len(), 9);
}

#[test]
fn a_repaired_replica_is_not_elected_while_a_whole_one_may_return() {
    let (voter, broker) = (Role::Both, Role::Broker);
    let mut cluster = Cluster::of(&[(voter, &[]), (broker, &[]), (broker, &[])]);
    let topic = cluster.create(&[&[2, 3]], &[SEGMENT, ("min.insync.replicas", "2")]);
    let mut leader = cluster.leader(&topic, 0);
    for offset in 0..9 {
        assert_eq!(leader.produce(&topic, 0, &batch(offset)), Ok(offset));
    }
    cluster.terminate(3);
    cluster.terminate(2);
    let folder = cluster[2].partition_folder(&topic.name, 0);
    flip(&folder, 4, 200);
    log("repair --yes", &folder).ok();

    cluster.restart(&[2]);
    let cli = Cli::at(&cluster[1].address());
    cli.feed(
        &format!("produce {} --acks 1 --timeout 2s", *topic.name),
        "x",
    )
    .fails("no leader");
    cluster.restart(&[3]);
    cluster.wait_until_identical(&topic);
    assert_eq!(served(&cluster[1], &topic), Vec::from_iter(0..9));
}
