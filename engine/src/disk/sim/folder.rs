//! A folder's names: as look-ups see them, as the disk has them, and the changes in between.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::rc::Rc;

use fastrand::Rng;

use super::file::Inode;

pub(super) type Shared<T> = Rc<RefCell<T>>;
type Names = BTreeMap<String, Node>;

#[derive(Clone)]
pub(super) enum Node {
    File(Shared<Inode>),
    Folder(Shared<Folder>),
}

impl Node {
    /// Follows a path from this node.
    pub fn find(&self, path: &Path) -> io::Result<Node> {
        path.components().try_fold(self.clone(), |node, part| {
            let Component::Normal(name) = part else {
                return Ok(node);
            };
            let child = node.folder()?.borrow().get(&name.to_string_lossy());
            child.ok_or_else(|| ErrorKind::NotFound.into())
        })
    }

    /// The folder that holds the last part of a path, and that part.
    pub fn parent(&self, path: &Path) -> io::Result<(Shared<Folder>, String)> {
        let (parent, name) = Option::zip(path.parent(), path.file_name())
            .ok_or(io::Error::from(ErrorKind::InvalidInput))?;
        Ok((self.find(parent)?.folder()?, name.to_string_lossy().into()))
    }

    pub fn file(self) -> io::Result<Shared<Inode>> {
        match self {
            Node::File(file) => Ok(file),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn folder(self) -> io::Result<Shared<Folder>> {
        match self {
            Node::Folder(folder) => Ok(folder),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// Adds every file at or below this node.
    pub fn collect_files(&self, files: &mut Vec<Shared<Inode>>) {
        match self {
            Node::File(file) => files.push(file.clone()),
            Node::Folder(folder) => {
                for child in folder.borrow().cached.values() {
                    child.collect_files(files);
                }
            }
        }
    }

    /// Returns false if the node doesn't survive.
    pub fn cut_power(&self, rng: &mut Rng) -> bool {
        match self {
            Node::File(file) if !file.borrow().was_ever_synced && rng.u8(..4) == 0 => return false,
            Node::File(file) => file.borrow_mut().cut_power(rng),
            Node::Folder(folder) => folder.borrow_mut().cut_power(rng),
        }
        true
    }

    fn is(&self, other: &Node) -> bool {
        match (self, other) {
            (Node::File(one), Node::File(other)) => Rc::ptr_eq(one, other),
            (Node::Folder(one), Node::Folder(other)) => Rc::ptr_eq(one, other),
            _ => false,
        }
    }
}

/// A change of a folder's names: binds the name to the node, which loses any other name, or with
/// `None` unlinks it.
pub(super) struct Change(pub String, pub Option<Node>);

impl Change {
    fn apply(&self, names: &mut Names) {
        names.remove(&self.0);
        if let Some(node) = &self.1 {
            names.retain(|_, other| !other.is(node));
            names.insert(self.0.clone(), node.clone());
        }
    }
}

#[derive(Default)]
pub(super) struct Folder {
    cached: Names,
    durable: Names,
    /// Each change with the moment at which it completed, oldest first.
    unsynced: VecDeque<(u64, Change)>,
}

impl Folder {
    pub fn get(&self, name: &str) -> Option<Node> {
        self.cached.get(name).cloned()
    }

    pub fn list(&self) -> Vec<(String, u64)> {
        let size = |node: &Node| match node {
            Node::File(file) => file.borrow().bytes().len() as u64,
            Node::Folder(_) => 0,
        };
        let entries = self.cached.iter();
        entries
            .map(|(name, node)| (name.clone(), size(node)))
            .collect()
    }

    pub fn change(&mut self, moment: u64, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push_back((moment, change));
    }

    /// Unlinks all that is in and below the folder, one name at a time.
    pub fn empty(&mut self, moment: u64) {
        for (name, node) in self.cached.clone() {
            if let Node::Folder(folder) = node {
                folder.borrow_mut().empty(moment);
            }
            self.change(moment, Change(name, None));
        }
    }

    /// Makes the changes that completed before `submitted` durable.
    pub fn sync(&mut self, submitted: u64) {
        while let Some((_, change)) = self.unsynced.pop_front_if(|(at, _)| *at < submitted) {
            change.apply(&mut self.durable);
        }
    }

    fn cut_power(&mut self, rng: &mut Rng) {
        for (_, change) in self.unsynced.drain(..) {
            if rng.bool() {
                change.apply(&mut self.durable);
            }
        }
        self.durable.retain(|_, node| node.cut_power(rng));
        self.cached = self.durable.clone();
    }
}
