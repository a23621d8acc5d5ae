use super::Request::*;
use super::*;

/// A key and a value in hex on each line. Kafka 4.4.0's `GroupCoordinatorRecordSerde` reads each
/// value, and writes the same bytes again.
const RECORDS: &str = include_str!("records.txt");

fn one_of_each() -> Fixture {
    let mut fixture = Fixture::new(&[]);
    fixture.accepts(9, Commit(commit("", -1, "t", 0, 7)));
    fixture.accepts(
        2,
        Commit(commit("", -1, "t", 1, 8).with_retention_time_ms(1000)),
    );
    let id = classic::alone(
        &mut fixture,
        join("").with_group_instance_id(Some(text("i"))),
    );
    fixture.accepts(5, Leave(leave(&id, None)));
    let first = subscribe("a", &["u"])
        .with_subscribed_topic_regex(Some(text("t.*")))
        .with_instance_id(Some(text("i")))
        .with_rack_id(Some(text("r")))
        .with_server_assignor(Some(text("range")));
    fixture.accepts(1, ConsumerHeartbeat(first));
    fixture.accepts(1, ConsumerHeartbeat(subscribe("b", &["t"])));
    fixture.accepts(
        1,
        ConsumerHeartbeat(beat("a", 2, []).with_topic_partitions(None)),
    );
    fixture.accepts(1, ConsumerHeartbeat(beat("a", -1, [])));
    fixture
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
    let mut fixture = one_of_each();
    for Record { key, value } in fixture.log.clone() {
        let Some(value) = value else { continue };
        assert_eq!(
            fixture.replayed().replay(&key, Some(&value[..5])),
            Err(RecordError::Truncated)
        );
        for at in 0..value.len() {
            let mut damaged = value.clone();
            damaged[at] ^= 0xff;
            fixture.coordinator = fixture.replayed();
            let _ = fixture.coordinator.replay(&key, Some(&value[..at]));
            if fixture.coordinator.replay(&key, Some(&damaged)).is_ok() {
                fixture.run(Coordinator::start);
            }
        }
    }
    let mut coordinator = fixture.replayed();
    let unknown = coordinator.replay(b"\0\x63\0\x01g", None);
    assert_eq!(unknown, Err(RecordError::UnknownType(99)));
    let newer = coordinator.replay(b"\0\x03\0\x01g", Some(b"\0\x01"));
    assert_eq!(newer, Err(RecordError::UnknownVersion(1)));
}

#[test]
fn a_members_partitions_go_even_if_compaction_took_the_tombstone_of_its_profile() {
    let mut fixture = Fixture::new(&[]);
    fixture.accepts(1, ConsumerHeartbeat(subscribe("a", &["t"])));
    let joined = fixture.log.clone();
    fixture.accepts(1, ConsumerHeartbeat(beat("a", -1, [])));
    let is_profile = |record: &Record| record.key.starts_with(b"\0\x05");
    fixture.log.extend(joined.into_iter().filter(is_profile));
    let whole = fixture.replayed().groups;
    let records = fixture.log.len();
    fixture
        .log
        .retain(|it| it.value.is_some() || !is_profile(it));
    assert_eq!(fixture.log.len(), records - 1);
    assert_eq!(fixture.replayed().groups, whole);
}
