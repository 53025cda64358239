//! A copy of the state in sled, which spares a restart most of the journal.
//!
//! It is disposable. After a power cut or a flipped bit, sled may crash on opening or come back with less than it
//! had, so the snapshot carries its own digest, and a bad one is set aside.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    Entry, Position, State,
    journal::{FORMAT, codec},
};

const HEAD: &[u8] = b"head";
/// Exists while sled is open, so that a store which takes the process down does so only once.
const IN_USE: &str = "in-use";
/// sled holds a batch in memory several times over. A save that is cut short between two fails its digest.
const BATCH_BYTES: usize = 1 << 20;

/// The sled store of one state directory.
///
/// sled is open only during a load or a save, because nothing else bounds its memory or clears its errors.
pub struct Snapshot {
    folder: PathBuf,
    /// The checksum of each stored object, by the position that is its key.
    stored: HashMap<Position, u32>,
    /// Whether `stored` describes the folder.
    known: bool,
}

impl Snapshot {
    /// Opens nothing yet.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, stored: HashMap::new(), known: false }
    }

    /// The saved state, unless there is none or it fails validation.
    pub fn load(&mut self) -> Option<State> {
        if !self.folder.exists() {
            return None;
        }
        let loaded = if self.folder.join(IN_USE).exists() {
            Err(io::Error::other("the last engine died while using it"))
        } else {
            self.with_sled(Self::read)
        };
        loaded
            .inspect_err(|cause| {
                tracing::warn!(%cause, "the snapshot is unusable; rebuilding from the journal");
                let aside = self.folder.with_extension("bad");
                fs::remove_dir_all(&aside).ok();
                fs::rename(&self.folder, aside).ok();
            })
            .ok()
    }

    /// Stores what has changed since the last load or save.
    pub fn save(&mut self, state: &State) -> io::Result<()> {
        if !self.known {
            self.stored.clear();
            fs::remove_dir_all(&self.folder).ok();
        }
        self.with_sled(|snapshot, db| snapshot.write(db, state))
    }

    /// Makes the next save start from nothing.
    pub fn discard(&mut self) {
        self.known = false;
        fs::remove_dir_all(&self.folder).ok();
    }

    fn read(&mut self, db: &sled::Db) -> io::Result<State> {
        let invalid = || io::Error::other("its contents fail their checksum");
        let head = db.get(HEAD)?.ok_or_else(invalid)?;
        let (mut outline, digest) = head.split_last_chunk().ok_or_else(invalid)?;
        let mut expected = u32::from_le_bytes(*digest) ^ crc32fast::hash(outline) ^ FORMAT;
        let (mut state, mut end) = (State::default(), None);
        while !outline.is_empty() {
            state.apply(end.insert(codec::decode(&mut outline).ok_or_else(invalid)?));
        }
        // Big-endian positions sort before the head.
        for value in db.range(..HEAD).values() {
            let value = value?;
            let entry: Entry = codec::decode(&mut &value[..]).ok_or_else(invalid)?;
            let checksum = crc32fast::hash(&value);
            expected ^= checksum;
            self.stored.insert(entry.position, checksum);
            state.apply(&entry);
        }
        state.apply(&end.filter(|_| expected == 0).ok_or_else(invalid)?);
        Ok(state)
    }

    fn write(&mut self, db: &sled::Db, state: &State) -> io::Result<()> {
        let mut stale = std::mem::take(&mut self.stored);
        let (mut batch, mut batch_bytes) = (sled::Batch::default(), 0);
        for entry in state.objects() {
            let checksum = stale.remove(&entry.position).unwrap_or_else(|| {
                let mut value = Vec::new();
                codec::encode(&entry, &mut value);
                batch_bytes += value.len();
                batch.insert(&entry.position.to_be_bytes(), value.as_slice());
                crc32fast::hash(&value)
            });
            self.stored.insert(entry.position, checksum);
            if batch_bytes >= BATCH_BYTES {
                db.apply_batch(std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        stale.keys().for_each(|position| batch.remove(&position.to_be_bytes()));

        let mut head = Vec::new();
        state.outline().iter().chain([&state.end()]).for_each(|entry| codec::encode(entry, &mut head));
        let digest = self.stored.values().fold(crc32fast::hash(&head) ^ FORMAT, |digest, checksum| digest ^ checksum);
        head.extend(digest.to_le_bytes());
        batch.insert(HEAD, head);
        db.apply_batch(batch)?;
        db.flush()?;
        Ok(())
    }

    fn with_sled<T>(&mut self, work: impl FnOnce(&mut Self, &sled::Db) -> io::Result<T>) -> io::Result<T> {
        self.known = false;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        fs::write(self.folder.join(IN_USE), [])?;
        let attempt = AssertUnwindSafe(|| open(&self.folder).and_then(|db| work(self, &db)));
        let result = panic::catch_unwind(attempt).unwrap_or_else(|_| Err(io::Error::other("sled panicked")))?;
        fs::remove_file(self.folder.join(IN_USE))?;
        make_private(&self.folder);
        self.known = true;
        Ok(result)
    }
}

fn open(folder: &Path) -> io::Result<sled::Db> {
    let config = sled::Config::new().path(folder).cache_capacity(1 << 20).flush_every_ms(None);
    // sled lets go of its lock a few milliseconds after it is dropped.
    for _ in 0..50 {
        match config.open() {
            Err(sled::Error::Io(cause)) if cause.to_string().contains("acquire lock") => {
                thread::sleep(Duration::from_millis(10));
            }
            opened => return Ok(opened?),
        }
    }
    Ok(config.open()?)
}

/// sled has no say in its files' modes. Their folder is private from the start.
fn make_private(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 })).ok();
        make_private(&path);
    }
}
