//! Where a journal's files live: a state directory, an exported file, or memory in a simulation.

mod archive;
mod directory;
mod memory;

use std::{
    fmt,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use archive::Archive;
pub use archive::ArchiveWriter;
pub use directory::Directory;
pub use memory::Memory;

use crate::Error;

/// Opens a state directory, or an exported file with one journal in it, to read.
pub fn open(path: &Path) -> Result<Arc<dyn Storage>, Error> {
    let [journal] = open_all(path)?.try_into().map_err(|_| Error::SeveralJournals(path.display().to_string()))?;
    Ok(journal)
}

/// Opens a state directory, or every journal in an exported file, to read. `FILE#2` is only the file's second.
pub fn open_all(path: &Path) -> Result<Vec<Arc<dyn Storage>>, Error> {
    let name = path.to_string_lossy();
    let whole = name.rsplit_once('#').map(|(file, _)| Path::new(file)).filter(|file| file.is_file() && !path.exists());
    if let Some(whole) = whole {
        let part = open_all(whole)?.into_iter().find(|part| part.to_string() == name);
        return Ok(vec![part.ok_or_else(|| Error::NoJournal(name.into()))?]);
    }
    Ok(match path.is_file() {
        true => Archive::open(path)?.into_iter().map(|journal| Arc::new(journal) as _).collect(),
        false => vec![Arc::new(Directory::read(path)?)],
    })
}

/// A flat set of append-only files. It displays as the place that errors name.
pub trait Storage: fmt::Display + Send + Sync {
    /// Every file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    /// Opens a file. After its end, the reader gives whatever has been appended since.
    fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>>;

    /// Makes an empty file, in place of any of that name.
    fn create(&self, _name: &str) -> io::Result<Arc<dyn File>> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    /// Renames a file in one step.
    fn rename(&self, _from: &str, _to: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    /// Deletes a file.
    fn remove(&self, _name: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    /// The folder for the snapshot. Without one, a restart reads the journal's last checkpoint.
    fn snapshot_folder(&self) -> Option<PathBuf> {
        None
    }
}

/// A file that is being written.
pub trait File: Send + Sync {
    /// Hands bytes to the operating system, so that they outlive the process.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Waits until what was appended would outlive a power cut.
    fn sync(&self) -> io::Result<()>;
}
