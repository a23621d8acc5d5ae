use super::Request::*;
use super::*;

/// A key and a value in hex on each line. Kafka 4.4.0's `GroupCoordinatorRecordSerde` reads each
/// value, and writes the same bytes again.
const RECORDS: &str = include_str!("records.txt");

fn one_of_each() -> Rig {
    let mut rig = Rig::new(&[]);
    rig.accepts(9, Commit(commit("", -1, "t", 0, 7)));
    rig.accepts(
        2,
        Commit(commit("", -1, "t", 1, 8).with_retention_time_ms(1000)),
    );
    let id = classic::alone(&mut rig, join("").with_group_instance_id(Some(text("i"))));
    rig.accepts(5, Leave(leave(&id, None)));
    let first = subscribe("a", &["u"])
        .with_subscribed_topic_regex(Some(text("t.*")))
        .with_instance_id(Some(text("i")))
        .with_rack_id(Some(text("r")))
        .with_server_assignor(Some(text("range")));
    rig.accepts(1, ConsumerHeartbeat(first));
    rig.accepts(1, ConsumerHeartbeat(subscribe("b", &["t"])));
    rig.accepts(
        1,
        ConsumerHeartbeat(beat("a", 2, []).with_topic_partitions(None)),
    );
    rig.accepts(1, ConsumerHeartbeat(beat("a", -1, [])));
    rig
}

#[test]
fn records_are_the_bytes_that_kafka_writes() {
    let hex = |bytes: &[u8]| bytes.iter().map(|b| format!("{b:02x}")).collect::<String>();
    let line = |record: &Record| {
        let value = record.value.as_deref().map_or("null".to_owned(), hex);
        format!("{} {value}\n", hex(&record.key))
    };
    let written: String = one_of_each().log.iter().map(line).collect();
    assert!(written == RECORDS, "the records are now:\n{written}");
}

#[test]
fn a_damaged_record_never_panics() {
    let mut rig = one_of_each();
    for Record { key, value } in rig.log.clone() {
        let Some(value) = value else { continue };
        assert_eq!(
            rig.replayed().replay(&key, Some(&value[..5])),
            Err(RecordError::Truncated)
        );
        for at in 0..value.len() {
            let mut damaged = value.clone();
            damaged[at] ^= 0xff;
            rig.coordinator = rig.replayed();
            let _ = rig.coordinator.replay(&key, Some(&value[..at]));
            if rig.coordinator.replay(&key, Some(&damaged)).is_ok() {
                rig.output(Coordinator::start);
            }
        }
    }
    let mut coordinator = rig.replayed();
    let unknown = coordinator.replay(b"\0\x63\0\x01g", None);
    assert_eq!(unknown, Err(RecordError::UnknownType(99)));
    let newer = coordinator.replay(b"\0\x03\0\x01g", Some(b"\0\x01"));
    assert_eq!(newer, Err(RecordError::UnknownVersion(1)));
}

#[test]
fn a_members_partitions_go_even_if_compaction_took_the_tombstone_of_its_profile() {
    let mut rig = Rig::new(&[]);
    rig.accepts(1, ConsumerHeartbeat(subscribe("a", &["t"])));
    let joined = rig.log.clone();
    rig.accepts(1, ConsumerHeartbeat(beat("a", -1, [])));
    let is_profile = |record: &Record| record.key.starts_with(b"\0\x05");
    rig.log.extend(joined.into_iter().filter(is_profile));
    let whole = rig.replayed().groups;
    let records = rig.log.len();
    rig.log.retain(|it| it.value.is_some() || !is_profile(it));
    assert_eq!(rig.log.len(), records - 1);
    assert_eq!(rig.replayed().groups, whole);
}
