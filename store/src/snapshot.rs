//! A copy of the state in sled, which spares a restart most of the journal.
//!
//! It is disposable. After a power cut or a flipped bit, sled may crash on opening or come back with less than it
//! had, so its files are checked before it sees them, and its contents after. A bad snapshot is set aside.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, DirBuilder, Permissions},
    hash::{DefaultHasher, Hasher},
    io::{self, BufRead, BufReader},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    Entry, State,
    journal::{FORMAT, codec},
    object::{Siblings, dictionary},
};

const HEAD: &[u8] = b"head";
/// The checksum of sled's files. It is absent while sled is open.
const CHECKSUM: &str = "checksum";
/// sled holds a batch in memory several times over. A save that is cut short between two fails its digest.
const BATCH_BYTES: usize = 1 << 20;
/// Objects are compressed in groups of about this many, since siblings repeat each other and sled wastes room on each
/// value. An object's name decides whether it ends one, so that a change leaves the other groups as they are.
const GROUP_OBJECTS: u32 = 32;
const GROUP_BYTES: usize = 1 << 20;

/// The sled store of one state directory.
///
/// sled is open only during a load or a save, because nothing else bounds its memory or clears its errors.
pub struct Snapshot {
    folder: PathBuf,
    /// The checksum of each stored group of objects, by its key.
    stored: HashMap<u64, u32>,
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
        let loaded = match fs::read(self.folder.join(CHECKSUM)) {
            Err(_) => Err(io::Error::other("the last engine died while using it")),
            Ok(saved) if checksum(&self.folder).is_ok_and(|found| saved == found) => self.with_sled(Self::read),
            Ok(_) => Err(io::Error::other("its files fail their checksum")),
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
        let (mut state, mut siblings, mut end) = (State::default(), Siblings::default(), None);
        while !outline.is_empty() {
            state.apply(end.insert(codec::decode(&mut outline).ok_or_else(invalid)?));
        }
        for group in db.range(..HEAD) {
            let (key, value) = group?;
            let checksum = crc32fast::hash(&value);
            expected ^= checksum;
            self.stored.insert(u64::from_be_bytes(*key.first_chunk().ok_or_else(invalid)?), checksum);
            let plain = zstd::decode_all(&value[..])?;
            let mut rest = plain.as_slice();
            while !rest.is_empty() {
                let mut entry: Entry = codec::decode(&mut rest).ok_or_else(invalid)?;
                siblings.join(&mut entry.record);
                state.apply(&entry);
            }
        }
        state.apply(&end.filter(|_| expected == 0).ok_or_else(invalid)?);
        Ok(state)
    }

    fn write(&mut self, db: &sled::Db, state: &State) -> io::Result<()> {
        let mut stale = std::mem::take(&mut self.stored);
        let (mut batch, mut batch_bytes) = (sled::Batch::default(), 0);
        for group in groups(state.objects()) {
            let key = key_of(&group);
            let checksum = stale.remove(&key).unwrap_or_else(|| {
                let mut plain = Vec::new();
                group.iter().for_each(|entry| codec::encode(entry, &mut plain));
                let value = dictionary::compress(&plain, None);
                batch_bytes += value.len();
                batch.insert(&key.to_be_bytes(), value.as_slice());
                crc32fast::hash(&value)
            });
            self.stored.insert(key, checksum);
            if batch_bytes >= BATCH_BYTES {
                db.apply_batch(std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        stale.keys().for_each(|key| batch.remove(&key.to_be_bytes()));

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
        fs::remove_file(self.folder.join(CHECKSUM)).ok();
        let config = sled::Config::new().path(&self.folder).cache_capacity(1 << 20).flush_every_ms(None);
        let attempt = AssertUnwindSafe(|| work(self, &config.open()?));
        let result = panic::catch_unwind(attempt).unwrap_or_else(|_| Err(io::Error::other("sled panicked")))?;
        drop(config);
        wait_for_sled(&self.folder)?;
        fs::write(self.folder.join(CHECKSUM), checksum(&self.folder)?)?;
        make_private(&self.folder);
        self.known = true;
        Ok(result)
    }
}

fn groups(mut entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = Vec<Entry>> {
    std::iter::from_fn(move || {
        let (mut group, mut bytes) = (Vec::new(), 0);
        for entry in entries.by_ref() {
            bytes += entry.record.objects().map(|object| object.size()).sum::<usize>();
            let hash = entry.record.key().map_or(0, |key| crc32fast::hash(key.name().as_bytes()));
            group.push(entry);
            if hash.is_multiple_of(GROUP_OBJECTS) || bytes >= GROUP_BYTES {
                break;
            }
        }
        (!group.is_empty()).then_some(group)
    })
}

/// It changes with any of the group's objects, and sorts before the head.
fn key_of(group: &[Entry]) -> u64 {
    let mut hasher = DefaultHasher::new();
    group.iter().for_each(|entry| hasher.write_u64(entry.position));
    hasher.finish() >> 2
}

/// The length of a snapshot's files.
pub(crate) fn bytes(folder: &Path) -> u64 {
    paths_under(folder).iter().flat_map(|path| path.metadata()).map(|file| file.len()).sum()
}

/// sled writes on, and keeps its lock, for a few milliseconds after it is dropped.
fn wait_for_sled(folder: &Path) -> io::Result<()> {
    let file = fs::File::open(folder.join("db"))?;
    (0..500).take_while(|_| file.try_lock().is_err()).for_each(|_| thread::sleep(Duration::from_millis(4)));
    file.try_lock()?;
    file.unlock()
}

fn checksum(folder: &Path) -> io::Result<[u8; 4]> {
    let mut hasher = crc32fast::Hasher::new();
    for path in paths_under(folder).into_iter().filter(|path| path.is_file() && !path.ends_with(CHECKSUM)) {
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        let mut file = BufReader::with_capacity(64 << 10, fs::File::open(path)?);
        while let chunk @ [_, ..] = file.fill_buf()? {
            hasher.update(chunk);
            let length = chunk.len();
            file.consume(length);
        }
    }
    Ok(hasher.finalize().to_le_bytes())
}

/// sled has no say in its files' modes. Their folder is private from the start.
fn make_private(folder: &Path) {
    for path in paths_under(folder) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 })).ok();
    }
}

fn paths_under(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| paths_under(&entry.path()).into_iter().chain([entry.path()])).collect()
}
