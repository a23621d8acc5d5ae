use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use penstock_metadata::NodeId;
use tempfile::{TempDir, tempdir};

use crate::format::{CLEAN_STOP, IDENTITY, METADATA_LOG};
use crate::{DataDir, DataDirError, DataDirs};

const NODE: NodeId = NodeId(1);

fn contents(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            all.extend(contents(&path));
        }
        all.insert(path.clone(), fs::read(path).ok());
    }
    all
}

#[track_caller]
fn assert_refused_untouched(folder: &Path, node: NodeId, reason: &str) {
    let before = contents(folder);
    let message = DataDir::open(folder, node).unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
    assert!(message.contains(folder.to_str().unwrap()), "{message}");
    assert_eq!(contents(folder), before);
}

fn set_up() -> TempDir {
    let folder = tempdir().unwrap();
    let dir = DataDir::open(folder.path(), NODE).unwrap();
    fs::write(dir.metadata_log(), "log").unwrap();
    dir.join_cluster("abc").unwrap();
    folder
}

#[test]
fn a_folder_is_created_with_its_parents_and_keeps_its_id() {
    let root = tempdir().unwrap();
    let open = |name| {
        DataDir::open(&root.path().join(name), NODE)
            .unwrap()
            .directory_id()
    };
    let id = open("a/b/c");
    assert_eq!(open("a/b/c"), id);
    assert_ne!(open("a/b/d"), id);
}

#[test]
fn a_mount_point_and_an_interrupted_first_start_count_as_empty() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    fs::write(folder.path().join("identity.json.new"), "{\"ver").unwrap();
    assert_eq!(
        DataDir::open(folder.path(), NODE).unwrap().cluster_id(),
        None
    );
}

#[test]
fn a_folder_has_one_user_at_a_time() {
    let folder = set_up();
    let first = DataDir::open(folder.path(), NODE).unwrap();
    assert_refused_untouched(folder.path(), NODE, "another process");
    drop(first);
    assert_eq!(
        DataDir::open(folder.path(), NODE).unwrap().cluster_id(),
        Some("abc")
    );
}

#[test]
fn another_nodes_folder_is_refused() {
    assert_refused_untouched(set_up().path(), NodeId(2), "node 1, but node.id is 2");
}

#[test]
fn opening_a_folder_of_format_1_raises_its_version_and_keeps_its_identity() {
    let folder = set_up();
    let path = folder.path().join(IDENTITY);
    let current = fs::read_to_string(&path).unwrap();
    let old = current.replace(r#""version": 2"#, r#""version": 1"#);
    assert_ne!(old, current);
    fs::write(&path, old).unwrap();
    DataDir::open(folder.path(), NODE).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), current);
}

#[test]
fn a_newer_or_damaged_identity_is_refused() {
    let folder = set_up();
    for (text, reason) in [(r#"{"version":3}"#, "format version 3"), ("", "is damaged")] {
        fs::write(folder.path().join(IDENTITY), text).unwrap();
        assert_refused_untouched(folder.path(), NODE, reason);
    }
}

#[test]
fn a_folder_of_kafkas_is_refused() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("meta.properties"), "version=1").unwrap();
    assert_refused_untouched(folder.path(), NODE, "Apache Kafka");
}

#[test]
fn a_folder_that_lost_its_log_or_identity_is_refused() {
    for name in [METADATA_LOG, IDENTITY] {
        let folder = set_up();
        fs::remove_file(folder.path().join(name)).unwrap();
        assert_refused_untouched(folder.path(), NODE, &format!("{name} is missing"));
    }
}

#[test]
fn partitions_without_metadata_are_refused() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("my-orders-0")).unwrap();
    assert_refused_untouched(folder.path(), NODE, "partition my-orders-0");
}

#[test]
fn a_file_in_the_folders_place_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for path in [file.path(), &file.path().join("below")] {
        let message = DataDir::open(path, NODE).unwrap_err().to_string();
        assert!(message.to_lowercase().contains("not a "), "{message}");
    }
}

#[test]
fn an_unwritable_folder_is_refused() {
    let folder = set_up();
    let set_mode = |mode| fs::set_permissions(folder.path(), fs::Permissions::from_mode(mode));
    set_mode(0o555).unwrap();
    // The check for changes must be able to list the quorum's folder, which is private.
    for (path, _) in contents(folder.path()).iter().filter(|it| it.0.is_dir()) {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Root may write anywhere, so this one thread stops being root.
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            assert_refused_untouched(folder.path(), NODE, "not writable");
        });
    });
    set_mode(0o755).unwrap();
}

#[test]
fn a_clean_stop_is_remembered_unless_its_mark_cannot_be_read() {
    let folder = set_up();
    let open = || DataDir::open(folder.path(), NODE).unwrap();
    assert_eq!(open().clean_epoch(), None);
    open().mark_clean(7).unwrap();
    assert_eq!(open().clean_epoch(), Some(7));
    for text in [r#"{"version":2,"broker_epoch":7}"#, "{"] {
        fs::write(folder.path().join(CLEAN_STOP), text).unwrap();
        assert_eq!(open().clean_epoch(), None);
    }
}

fn open_all(root: &TempDir, names: &[&str]) -> Result<DataDirs, DataDirError> {
    let paths = Vec::from_iter(names.iter().map(|name| root.path().join(name)));
    DataDirs::open(&paths, NODE)
}

#[track_caller]
fn assert_list_refused(root: &TempDir, names: &[&str], reason: &str) {
    let before = contents(root.path());
    let message = open_all(root, names).unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
    assert_eq!(contents(root.path()), before);
}

#[test]
fn a_secondary_folder_is_missing_until_it_returns_or_is_given_up() {
    let root = tempdir().unwrap();
    let at = |name| root.path().join(name);
    drop(open_all(&root, &["a", "b"]).unwrap());
    fs::create_dir(at("b/orders-0")).unwrap();
    assert_eq!(open_all(&root, &["a"]).unwrap().missing, [at("b")]);

    fs::rename(at("b"), at("c")).unwrap();
    assert_eq!(open_all(&root, &["a", "b"]).unwrap().missing, [at("b")]);
    fs::create_dir(at("b")).unwrap();
    assert_eq!(open_all(&root, &["a", "b"]).unwrap().present, [at("a")]);
    assert!(contents(&at("b")).is_empty());
    assert!(open_all(&root, &["a", "c"]).unwrap().missing.is_empty());

    fs::remove_dir_all(at("a/folders")).unwrap();
    assert_list_refused(&root, &["a", "c"], "given up, so its orders-0");
    let replaced = open_all(&root, &["a", "b"]).unwrap();
    assert_eq!(replaced.present, [at("a"), at("b")]);
}

#[test]
fn a_list_that_is_out_of_order_overlaps_or_mixes_nodes_is_refused() {
    let root = tempdir().unwrap();
    let at = |name| root.path().join(name);
    drop(open_all(&root, &["a", "b"]).unwrap());
    drop(open_all(&root, &["x", "y"]).unwrap());
    std::os::unix::fs::symlink(at("b"), at("link")).unwrap();
    fs::create_dir(at("copy")).unwrap();
    fs::copy(at("b").join(IDENTITY), at("copy").join(IDENTITY)).unwrap();
    fs::write(at("file"), "").unwrap();
    for (names, reason) in [
        (&["b", "a"][..], "must come first"),
        (&["b"], "must come first"),
        (&["new", "a"], "must come first"),
        (&["a", "a"], "also lists"),
        (&["a", "a/disk-1"], "also lists"),
        (&["a", "b", "link"], "also lists"),
        (&["a", "b", "copy"], "also lists"),
        (&["a", "b", "y"], "another first folder"),
        (&["a", "b", "file"], "not a folder"),
    ] {
        assert_list_refused(&root, names, reason);
    }
}

#[test]
fn the_stored_files_keep_their_names_and_their_exact_text() {
    let root = tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(root.path().join(name)).unwrap();
    let json = |fields: &[&str]| format!("{{\n  {}\n}}\n", fields.join(",\n  "));
    let folders = open_all(&root, &["a", "b"]).unwrap();
    let first = &folders.first;
    first.join_cluster("abc").unwrap();
    first.mark_clean(7).unwrap();
    first.second_cluster_mark().save("earlier".to_owned());

    let first_id = first.directory_id();
    let identity = json(&[
        r#""version": 2"#,
        r#""node_id": 1"#,
        &format!(r#""directory_id": "{first_id}""#),
        r#""cluster_id": "abc""#,
    ]);
    assert_eq!(read("a/identity.json"), identity);
    let clean_stop = json(&[r#""version": 1"#, r#""broker_epoch": 7"#]);
    assert_eq!(read("a/clean-stop.json"), clean_stop);
    let mark = json(&[r#""version": 1"#, r#""first_cluster_id": "earlier""#]);
    assert_eq!(read("a/second-cluster.json"), mark);

    let stored: serde_json::Value = serde_json::from_str(&read("b/identity.json")).unwrap();
    let secondary_id = stored["directory_id"].as_str().unwrap();
    let identity = json(&[
        r#""version": 2"#,
        r#""node_id": 1"#,
        &format!(r#""directory_id": "{secondary_id}""#),
        r#""cluster_id": null"#,
        &format!(r#""first": "{first_id}""#),
    ]);
    assert_eq!(read("b/identity.json"), identity);
    let path = format!(r#""path": "{}""#, root.path().join("b").display());
    let entry = json(&[r#""version": 2"#, &path]);
    assert_eq!(read(&format!("a/folders/{secondary_id}.json")), entry);
}
