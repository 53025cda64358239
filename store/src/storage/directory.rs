use std::{
    fmt,
    fs::{self, DirBuilder, OpenOptions, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{File, Storage};
use crate::{Error, journal};

/// A state directory, private to its user.
#[derive(Debug)]
pub struct Directory {
    root: PathBuf,
    /// Absent for a reader, and for an engine until its disk lets it make the file.
    lock: Mutex<Option<fs::File>>,
}

impl Directory {
    /// Opens a state directory to read, even while an engine writes to it.
    pub fn read(root: &Path) -> Result<Self, Error> {
        let directory = Self { root: root.into(), lock: Mutex::default() };
        if !directory.journal().is_dir() {
            // A missing or forbidden path has a more useful reason to give.
            fs::metadata(root.join(".")).map_err(Error::io("read the journal at", root.display()))?;
            return Err(Error::NoJournal(directory.to_string()));
        }
        Ok(directory)
    }

    /// Takes a state directory for an engine, making it if need be. A refusal changes nothing on disk.
    ///
    /// A disk that is full or read-only is no refusal. The engine starts with a gap, which lasts until the disk heals.
    pub fn take(root: &Path) -> Result<Self, Error> {
        let failed = || Error::io("use the state directory", root.display());
        let directory = Self { root: root.into(), lock: Mutex::default() };
        if directory.journal().is_dir() {
            journal::check_format(&directory)?;
        } else if ["snapshot", "snapshot.bad"].iter().any(|own| root.join(own).exists()) && !root.join("lock").exists()
        {
            return Err(failed()(io::Error::other(
                "it holds a `snapshot` that is not an engine's; choose another directory",
            )));
        } else if fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none()) {
            // A mounted volume may belong to another user. What goes inside it is private either way.
            fs::set_permissions(root, Permissions::from_mode(0o700)).ok();
        }
        match directory.prepare() {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Err(Error::Held(directory.to_string())),
            Err(cause) if !may_heal(&cause) => Err(failed()(cause)),
            _ => Ok(directory),
        }
    }

    /// Makes the journal's folder and takes the lock, where that has yet to be done.
    fn prepare(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.journal())?;
        let (mut lock, path) = (self.lock.lock(), self.root.join("lock"));
        if lock.is_none() {
            // On a read-only disk, the file of an earlier engine can still be locked.
            let file = private_file().open(&path).or_else(|cause| fs::File::open(&path).map_err(|_| cause))?;
            file.try_lock()?;
            *lock = Some(file);
        }
        Ok(())
    }

    fn journal(&self) -> PathBuf {
        self.root.join("journal")
    }

    /// A new name outlives a power cut only once its folder is synced.
    fn sync_names(&self) -> io::Result<()> {
        fs::File::open(self.journal())?.sync_all()
    }
}

/// Closing is not enough: a process that the host is just starting shares the lock until its `exec`.
impl Drop for Directory {
    fn drop(&mut self) {
        self.lock.get_mut().iter().for_each(|lock| drop(lock.unlock()));
    }
}

fn may_heal(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::ReadOnlyFilesystem | ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

impl Storage for Directory {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let entries = match fs::read_dir(self.journal()) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries?.collect::<io::Result<_>>()?,
        };
        // Retention may delete a file between the two calls.
        let described =
            |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()));
        Ok(entries.into_iter().filter_map(described).collect())
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(fs::File::open(self.journal().join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.prepare()?;
        let file = private_file().truncate(true).open(self.journal().join(name))?;
        Ok(Arc::new(Written { file, folder: Some(fs::File::open(self.journal())?).into() }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.journal().join(from), self.journal().join(to))?;
        self.sync_names()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.journal().join(name))
    }

    fn snapshot_folder(&self) -> Option<PathBuf> {
        Some(self.root.join("snapshot"))
    }
}

struct Written {
    file: fs::File,
    /// Synced once, with the file's first sync, so that making a file never waits for the disk.
    folder: Mutex<Option<fs::File>>,
}

impl File for Written {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        // Writes to a deleted file succeed, and record nothing.
        if self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::new(ErrorKind::NotFound, "the file was deleted"));
        }
        self.file.sync_data()?;
        self.folder.lock().take().map_or(Ok(()), |folder| folder.sync_all())
    }
}
