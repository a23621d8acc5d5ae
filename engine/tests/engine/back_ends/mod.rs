//! What every [`Disk`] must do. A new back end needs one test in [`real`].

mod real;

use std::io::ErrorKind;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{join, join_all, select};
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{FlushPolicy, Offset, Store, StoreConfig};

use crate::fixture::*;

const BLOCK: usize = 4096;

/// Runs every check in the empty folder `root`.
async fn suite<D: Disk + Clock>(new_disk: impl Fn() -> D, root: &Path) {
    let disk = new_disk();
    files(&disk, root).await;
    names(&disk, root).await;
    many_at_once(&disk, root).await;
    synced_writes(&disk, &root.join("synced"), 1).await;
    abandoned_write(&disk, root).await;
    logs(&store(disk, root, 0).await).await;
    journal(new_disk, root).await;
}

async fn store<D: Disk + Clock>(disk: D, root: &Path, journal_bytes: u64) -> Store<D> {
    let mut limits = StoreConfig::default();
    (limits.reserved_bytes, limits.journal_bytes) = (0, journal_bytes);
    Store::new(disk, root.into(), limits).await
}

async fn until(clock: &impl Clock, condition: impl Fn() -> bool) {
    let deadline = clock.now() + ms(60_000);
    while !condition() {
        assert!(clock.now() < deadline, "waited in vain");
        clock.sleep(ms(1)).await;
    }
}

async fn write<D: Disk>(disk: &D, file: &D::File, position: u64, parts: [&'static [u8]; 2]) {
    let buffers = parts.map(Bytes::from_static).to_vec();
    let (written, returned) = disk.write(file, position, buffers).await.unwrap();
    assert_eq!(
        (written, returned),
        (parts.concat().len(), parts.map(Bytes::from_static).to_vec())
    );
}

async fn files<D: Disk + Clock>(disk: &D, root: &Path) {
    let path = root.join("file");
    let file = disk.create(&path).await.unwrap();
    write(disk, &file, 2, [b"hel", b"lo"]).await;
    disk.write_back(&file, 2..7).await.unwrap();
    disk.sync(&file).await.unwrap();
    disk.drop_cache(&file, 3).await.unwrap();
    disk.prefetch(&file, 1..99).await;
    assert_eq!(disk.read(&file, 0, 99).await.unwrap(), "\0\0hello");
    assert_eq!(disk.read(&file, 3, 2).await.unwrap(), "el");
    assert_eq!(disk.read(&file, 3, 0).await.unwrap(), "");
    disk.truncate(&file, 4).await.unwrap();
    assert_eq!(disk.read(&file, 4, 99).await.unwrap(), "");
    let again = disk.open(&path).await.unwrap();
    disk.remove(&path).await.unwrap();
    assert_eq!(disk.read(&again, 2, 99).await.unwrap(), "he");

    assert!(disk.free_bytes(root).await.unwrap() > 0);
    let before = disk.now();
    disk.sleep(ms(2)).await;
    assert!(disk.now() >= before + ms(2) && disk.unix_ms() > 1_700_000_000_000);
    disk.sleep(Duration::ZERO).await;
    for long in [ms(u64::MAX), Duration::MAX] {
        assert!(pin!(disk.sleep(long)).now_or_never().is_none());
    }
}

async fn names<D: Disk>(disk: &D, root: &Path) {
    let (folder, moved) = (root.join("folder"), root.join("moved"));
    assert_eq!(
        disk.list(&folder).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    disk.create_folder(&folder).await.unwrap();
    for name in ["a", "b", "c"] {
        write(
            disk,
            &disk.create(&folder.join(name)).await.unwrap(),
            0,
            [b"1", b"23"],
        )
        .await;
    }
    disk.create(&folder.join("a")).await.unwrap();
    disk.rename(&folder.join("a"), &folder.join("b"))
        .await
        .unwrap();
    disk.sync_folder(&folder).await.unwrap();
    let gone = folder.join("a");
    assert_eq!(
        disk.open(&gone).await.err().unwrap().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(
        disk.remove(&gone).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );

    disk.rename(&folder, &moved).await.unwrap();
    let mut listed = disk.list(&moved).await.unwrap();
    listed.sort();
    assert_eq!(listed, [("b".into(), 0), ("c".into(), 3)]);
    disk.remove_folder(&moved).await.unwrap();
    assert_eq!(disk.list(root).await.unwrap(), []);
}

/// More operations than a thread pool has threads, or a ring has entries.
async fn many_at_once<D: Disk>(disk: &D, root: &Path) {
    let file = &disk.create(&root.join("many")).await.unwrap();
    join_all((0..1200).map(|place| async move {
        write(disk, file, place * 3, [b"a", b"bc"]).await;
        if place % 4 == 0 {
            disk.sync(file).await.unwrap();
        }
        assert_eq!(disk.read(file, place * 3, 3).await.unwrap(), "abc");
    }))
    .await;
    assert_eq!(disk.read(file, 0, 9999).await.unwrap(), "abc".repeat(1200));

    let most = vec![Bytes::from_static(b"xy"); 1024];
    assert_eq!(disk.write(file, 0, most).await.unwrap().0, 2048);
    assert_eq!(disk.read(file, 2046, 4).await.unwrap(), "xyca");
}

/// Whole blocks of one byte, aligned in memory.
fn blocks(count: usize, byte: u8) -> Bytes {
    let bytes = Bytes::from(vec![byte; (count + 1) * BLOCK]);
    let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK;
    bytes.slice(start..start + count * BLOCK)
}

/// They overwrite and grow a file of `size` blocks, and a reader that had it cached sees them.
async fn synced_writes<D: Disk>(disk: &D, path: &Path, size: usize) {
    let missing = disk.open_synced(path).await.err().unwrap();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    let reader = disk.create(path).await.unwrap();
    disk.write(&reader, 0, vec![blocks(size, 9)]).await.unwrap();
    disk.sync(&reader).await.unwrap();
    let file = disk.open_synced(path).await.unwrap();
    let mut expected = Vec::new();
    // The last is larger than the memory that glommio keeps for direct I/O.
    for (at, count, byte) in [(0, 1, 1), (1, 3, 2), (2, 1, 3), (3, 3000, 4)] {
        let range = at * BLOCK..(at + count) * BLOCK;
        let written = disk.write_synced(&file, range.start as u64, blocks(count, byte));
        written.await.unwrap();
        expected.resize(expected.len().max(range.end), 0);
        expected[range].fill(byte);
        assert!(disk.read(&reader, 0, expected.len() + 1).await.unwrap() == expected);
    }
}

/// A write keeps its buffer and its file until it completes, though its future is dropped.
async fn abandoned_write<D: Disk + Clock>(disk: &D, root: &Path) {
    let (path, buffer) = (root.join("abandoned"), Arc::<[u8]>::from(vec![7; 4 << 20]));
    let file = disk.create(&path).await.unwrap();
    let buffers = vec![Bytes::from_owner(buffer.clone())];
    assert!(pin!(disk.write(&file, 0, buffers)).now_or_never().is_none());
    drop(file);
    assert_eq!(
        Arc::strong_count(&buffer),
        2,
        "the buffer was freed under the write"
    );

    // This would get the descriptor's number, had it been closed.
    let other = disk.create(&root.join("other")).await.unwrap();
    until(disk, || Arc::strong_count(&buffer) == 1).await;
    assert_eq!(disk.read(&other, 0, 1).await.unwrap(), "");
}

async fn logs<D: Disk + Clock>(store: &Store<D>) {
    let mut config = config(FlushPolicy::ALWAYS, 100_000);
    config.retention_bytes = Some(100_000);
    let open = async || {
        store
            .open(NAME, TOPIC, EPOCH, config.clone())
            .await
            .unwrap()
    };
    let disk = store.disk();

    let log = open().await;
    let script = async {
        for _ in 0..1500 {
            log.append(parse(sized(200)), EPOCH).unwrap();
        }
        until(disk, || log.ends().held == Offset(1500)).await;
        log.apply_retention(Offset(500));
        until(disk, || log.ends().start == Offset(500)).await;
        log.append(parse(sized(200)), EPOCH).unwrap();
        until(disk, || log.ends().held == Offset(1501)).await;
        log.abandon();
    };
    join(log.run(|| {}), script).await.0.unwrap();
    assert_eq!(open().await.ends().held, Offset(1501));

    store.truncate(NAME, TOPIC, Offset(1200)).await.unwrap();
    let expected = (500..1200).map(|base| stored(&sized(200), Offset(base), EPOCH));
    let found = read_log(store.disk(), &open().await).await.unwrap();
    assert!(found == expected.collect::<Vec<_>>().concat());
}

/// A batch that was held through the journal comes back, though its segment loses it.
async fn journal<D: Disk + Clock>(new_disk: impl Fn() -> D, root: &Path) {
    const SIZE: i64 = 200;
    let open = async |store: &Store<D>| {
        let opening = store.open("journaled-0", TOPIC, EPOCH, roomy(FlushPolicy::ALWAYS));
        opening.await.unwrap()
    };
    let first = store(new_disk(), root, 1 << 20).await;
    let (disk, log) = (first.disk(), open(&first).await);
    let script = async {
        // The journal's file is made in the background, once there is a use for it.
        while first.counters().journal_writes < 3 {
            let end = log
                .append(parse(sized(SIZE as usize)), EPOCH)
                .unwrap()
                .next_offset;
            assert!(end < Offset(10_000), "the journal was never used");
            until(disk, || log.ends().held == end).await;
        }
    };
    select(pin!(script), pin!(join(first.run(), log.run(|| {})))).await;

    let held = log.ends().held.0;
    let segment = root.join(format!("journaled-0/{:020}.log", 0));
    let segment = disk.open(&segment).await.unwrap();
    disk.truncate(&segment, ((held - 1) * SIZE) as u64)
        .await
        .unwrap();
    let second = store(new_disk(), root, 0).await;
    let expected = (0..held).map(|base| stored(&sized(SIZE as usize), Offset(base), EPOCH));
    let found = read_log(second.disk(), &open(&second).await).await.unwrap();
    assert!(found == expected.collect::<Vec<_>>().concat());
}

#[test]
fn the_simulation_is_a_disk() {
    each_fixture(1, |fixture| {
        // Like a local file system with room to spare.
        fixture.drive.configure(|disk| disk.short_chance = 0.0);
        fixture.wait(suite(|| fixture.drive.attach(), Path::new("/")));
    });
}
