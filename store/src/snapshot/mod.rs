//! A copy of the state in sled, which spares a restart most of the journal.
//!
//! It is disposable. After a power cut or a flipped bit, sled may crash on opening or come back with less than it
//! had, so its files are checked before it sees them, and its contents after. A bad snapshot is set aside.

mod folder;

use std::{io, path::PathBuf};

pub(crate) use folder::Folder;

use crate::{
    Entry, State,
    journal::{FORMAT, codec},
    object::{Siblings, dictionary},
};

const HEAD: &[u8] = b"head";
/// Objects are compressed in groups of this size, since siblings repeat each other and sled wastes room on each value.
const GROUP_BYTES: usize = 512 << 10;
/// With more, sled would merge and split the tree's one page, and write each group three times.
const GROUPS_PER_TREE: usize = 8;

/// The sled store of one state directory.
#[derive(Clone)]
pub struct Snapshot(Folder);

impl Snapshot {
    /// Opens nothing yet.
    pub fn new(folder: PathBuf) -> Self {
        Self(Folder::new(folder))
    }

    /// The saved state, unless there is none or it fails validation.
    pub fn load(&self) -> Option<State> {
        self.0.exists().then_some(())?;
        let loaded = self.0.verify().and_then(|()| self.read()).inspect_err(|cause| {
            tracing::warn!(%cause, "the snapshot is unusable; rebuilding from the journal");
            self.0.set_aside();
        });
        loaded.ok()
    }

    /// Stores a state in place of the last, and gives the length of its compressed records.
    ///
    /// It makes a new store, because sled frees the disk behind old values only if it stays open.
    pub fn save(&self, state: &State) -> io::Result<u64> {
        self.discard();
        let mut head = Vec::new();
        state.outline().iter().chain([&state.end()]).for_each(|entry| codec::encode(entry, &mut head));
        let (mut digest, mut length) = (crc32fast::hash(&head) ^ FORMAT, head.len());
        let mut groups = groups(state.objects()).enumerate();
        self.0.with_sled(|db| {
            let Some((number, group)) = groups.next() else {
                db.insert(HEAD, [&head[..], &digest.to_le_bytes()].concat())?;
                return Ok(None);
            };
            let [tree, key] = [number / GROUPS_PER_TREE, number].map(|number| (number as u64).to_be_bytes());
            db.open_tree(tree)?.insert(key, group.as_slice())?;
            digest ^= crc32fast::hash(&group);
            length += group.len();
            Ok(Some(group.len()))
        })?;
        Ok(length as u64)
    }

    /// Deletes it.
    pub fn discard(&self) {
        self.0.remove();
    }

    fn read(&self) -> io::Result<State> {
        let mut reading = None;
        self.0.with_sled(|db| match &mut reading {
            None => {
                reading = Some(Reading::begin(db)?);
                Ok(Some(0))
            }
            Some(reading) => reading.trees.pop().map(|name| reading.add(&db.open_tree(name)?)).transpose(),
        })?;
        let Reading { mut state, end, .. } = reading.filter(|reading| reading.digest == 0).ok_or_else(invalid)?;
        state.apply(&end);
        Ok(state)
    }
}

/// A state on its way out of sled.
struct Reading {
    state: State,
    end: Entry,
    /// The trees still to read, last first.
    trees: Vec<sled::IVec>,
    siblings: Siblings,
    /// Zero once every group has been read.
    digest: u32,
}

impl Reading {
    fn begin(db: &sled::Db) -> io::Result<Self> {
        let head = db.get(HEAD)?.ok_or_else(invalid)?;
        let (mut outline, digest) = head.split_last_chunk().ok_or_else(invalid)?;
        let digest = u32::from_le_bytes(*digest) ^ crc32fast::hash(outline) ^ FORMAT;
        let (mut state, mut end) = (State::default(), None);
        while !outline.is_empty() {
            state.apply(end.insert(codec::decode(&mut outline).ok_or_else(invalid)?));
        }
        let mut trees = db.tree_names();
        trees.sort_by(|a, b| b.cmp(a));
        Ok(Self { state, end: end.ok_or_else(invalid)?, trees, siblings: Siblings::default(), digest })
    }

    /// Takes in a tree's groups, and gives their length.
    fn add(&mut self, tree: &sled::Tree) -> io::Result<usize> {
        let mut length = 0;
        for group in tree.range(..HEAD).values() {
            let group = group?;
            self.digest ^= crc32fast::hash(&group);
            length += group.len();
            let plain = zstd::decode_all(&group[..])?;
            let mut rest = plain.as_slice();
            while !rest.is_empty() {
                let mut entry: Entry = codec::decode(&mut rest).ok_or_else(invalid)?;
                self.siblings.join(&mut entry.record);
                self.state.apply(&entry);
            }
        }
        Ok(length)
    }
}

fn groups(mut entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = Vec<u8>> {
    let mut plain = Vec::new();
    std::iter::from_fn(move || {
        plain.clear();
        while plain.len() < GROUP_BYTES
            && let Some(entry) = entries.next()
        {
            codec::encode(&entry, &mut plain);
        }
        (!plain.is_empty()).then(|| dictionary::compress(&plain, None))
    })
}

fn invalid() -> io::Error {
    io::Error::other("its contents fail their checksum")
}
