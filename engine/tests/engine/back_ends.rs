//! What every [`Disk`] must do. A new back end needs one test here that calls [`suite`].

use std::io::ErrorKind;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use compio::driver::{DriverType, ProactorBuilder};
use compio::runtime::Runtime;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use penstock_engine::disk::{Clock, CompioDisk, Disk};
use penstock_engine::{FlushPolicy, Log, Offset, Store, StoreConfig};

use crate::rig::*;

/// Runs every check in the empty folder `root`.
async fn suite<D: Disk + Clock>(disk: D, root: &Path) {
    files(&disk, root).await;
    names(&disk, root).await;
    many_at_once(&disk, root).await;
    abandoned_write(&disk, root).await;
    let mut limits = StoreConfig::default();
    limits.reserved_bytes = 0;
    logs(&Store::new(disk, root.into(), limits).await).await;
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
    disk.sync(&file).await.unwrap();
    disk.drop_cache(&file, 3).await.unwrap();
    assert_eq!(disk.read(&file, 0, 99).await.unwrap(), "\0\0hello");
    assert_eq!(disk.read(&file, 3, 2).await.unwrap(), "el");
    disk.truncate(&file, 4).await.unwrap();
    assert_eq!(disk.read(&file, 4, 99).await.unwrap(), "");
    let again = disk.open(&path).await.unwrap();
    disk.remove(&path).await.unwrap();
    assert_eq!(disk.read(&again, 2, 99).await.unwrap(), "he");

    assert!(disk.free_bytes(root).await.unwrap() > 0);
    let before = disk.now();
    disk.sleep(ms(2)).await;
    assert!(disk.now() >= before + ms(2) && disk.unix_ms() > 1_700_000_000_000);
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
    let deadline = disk.now() + ms(60_000);
    while Arc::strong_count(&buffer) > 1 {
        assert!(disk.now() < deadline, "the buffer was never freed");
        disk.sleep(ms(1)).await;
    }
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
    let until = async |log: &Log<D>, condition: fn(&Log<D>) -> bool| {
        let deadline = store.disk().now() + ms(60_000);
        while !condition(log) {
            assert!(store.disk().now() < deadline, "{:?}", log.ends());
            store.disk().sleep(ms(1)).await;
        }
    };

    let log = open().await;
    let script = async {
        for _ in 0..1500 {
            log.append(parse(sized(200)), EPOCH).unwrap();
        }
        until(&log, |log| log.ends().held == Offset(1500)).await;
        log.apply_retention(Offset(500));
        until(&log, |log| log.ends().start == Offset(500)).await;
        log.append(parse(sized(200)), EPOCH).unwrap();
        until(&log, |log| log.ends().held == Offset(1501)).await;
        log.abandon();
    };
    join(log.run(|| {}), script).await.0.unwrap();
    assert_eq!(open().await.ends().held, Offset(1501));

    store.truncate(NAME, TOPIC, Offset(1200)).await.unwrap();
    let expected = (500..1200).map(|base| stored(&sized(200), Offset(base), EPOCH));
    let found = read_log(store.disk(), &open().await).await.unwrap();
    assert!(found == expected.collect::<Vec<_>>().concat());
}

fn on_compio(driver: DriverType) {
    let (folder, mut proactor) = (tempfile::tempdir().unwrap(), ProactorBuilder::new());
    proactor.driver_type(driver);
    let runtime = Runtime::builder().with_proactor(proactor).build().unwrap();
    assert_eq!(runtime.driver_type(), driver);
    runtime.block_on(async { suite(CompioDisk::for_current_runtime(), folder.path()).await });
}

#[test]
fn compio_on_io_uring_is_a_disk() {
    on_compio(DriverType::IoUring);
}

#[test]
fn compio_on_epoll_is_a_disk() {
    on_compio(DriverType::Poll);
}

#[test]
fn the_simulation_is_a_disk() {
    each_rig(1, |rig| {
        // Like a local file system with room to spare.
        rig.drive.configure(|disk| disk.short_chance = 0.0);
        rig.wait(suite(rig.drive.attach(), Path::new("/")));
    });
}
