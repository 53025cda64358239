//! The files of one or more journals one after another in a single file, with a table of them at its end.

use std::{
    fmt, fs,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{File, Storage};
use crate::{Error, journal::codec};

const MAGIC: &[u8; 8] = b"DECKLOG\n";
/// The table's length and checksum, then this.
const END_MAGIC: &[u8; 8] = b"DECKEND\n";
const TRAILER_BYTES: u64 = 16;

/// Each file's name and length.
type Table = Vec<(String, u64)>;

/// An exported journal, to read.
pub struct Archive {
    path: PathBuf,
    table: Arc<Table>,
    /// What its files' names start with.
    prefix: String,
}

impl Archive {
    /// Opens each journal in an exported file.
    pub fn open(path: &Path) -> Result<Vec<Self>, Error> {
        let failed = || Error::io("read the journal at", path.display());
        let file = fs::File::open(path).map_err(failed())?;
        let mut magic = [0; MAGIC.len()];
        if file.read_exact_at(&mut magic, 0).is_err() || magic != *MAGIC {
            return Err(Error::NoJournal(path.display().to_string()));
        }
        let incomplete = "it is not a whole export; it was cut off or altered, as a terminal does to `kubectl exec -t`";
        let table = Arc::new(read_table(&file).ok_or_else(|| failed()(io::Error::other(incomplete)))?);
        let mut prefixes: Vec<_> =
            table.iter().map(|(name, _)| &name[..name.find('/').map_or(0, |at| at + 1)]).collect();
        prefixes.dedup();
        if prefixes.is_empty() {
            return Err(Error::NoJournal(path.display().to_string()));
        }
        Ok(prefixes
            .into_iter()
            .map(|prefix| Self { path: path.into(), table: table.clone(), prefix: prefix.into() })
            .collect())
    }
}

fn read_table(file: &fs::File) -> Option<Table> {
    let end = file.metadata().ok()?.len().checked_sub(TRAILER_BYTES)?;
    let mut trailer = [0; TRAILER_BYTES as usize];
    file.read_exact_at(&mut trailer, end).ok()?;
    let start =
        end.checked_sub(u32::from_le_bytes(*trailer.first_chunk()?).into()).filter(|_| trailer.ends_with(END_MAGIC))?;
    let mut encoded = vec![0; (end - start) as usize];
    file.read_exact_at(&mut encoded, start).ok()?;
    let table: Table = codec::decode(&mut encoded.as_slice()).filter(|_| trailer == *trailer_of(&encoded))?;
    (table.iter().try_fold(0, |total, (_, length)| length.checked_add(total)) == Some(start)).then_some(table)
}

fn trailer_of(table: &[u8]) -> Vec<u8> {
    [&(table.len() as u32).to_le_bytes()[..], &crc32fast::hash(table).to_le_bytes(), END_MAGIC].concat()
}

impl fmt::Display for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)?;
        self.prefix.strip_suffix('/').map_or(Ok(()), |number| write!(f, "#{number}"))
    }
}

impl Storage for Archive {
    fn list(&self) -> io::Result<Table> {
        let own = |(name, length): &(String, u64)| Some((name.strip_prefix(&self.prefix)?.into(), *length));
        Ok(self.table.iter().flat_map(own).collect())
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        let index = self
            .table
            .iter()
            .position(|(found, _)| found.strip_prefix(&self.prefix) == Some(name))
            .ok_or(io::ErrorKind::NotFound)?;
        let mut file = fs::File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.table[..index].iter().map(|(_, length)| length).sum()))?;
        Ok(Box::new(file.take(self.table[index].1)))
    }
}

/// An export that is being written, to a file or a pipe. Only the file that was made last can be appended to.
#[derive(Clone)]
pub struct ArchiveWriter {
    written: Arc<Mutex<(Box<dyn Write + Send>, Table)>>,
    prefix: String,
}

impl ArchiveWriter {
    /// An export with no files yet.
    pub fn new(output: Box<dyn Write + Send>) -> Self {
        Self { written: Arc::new(Mutex::new((output, Table::new()))), prefix: String::new() }
    }

    /// The part of it for one of several journals.
    pub fn part(&self, number: usize) -> Self {
        Self { written: self.written.clone(), prefix: format!("{number}/") }
    }

    /// Writes the table of its files, which makes it readable.
    pub fn finish(&self) -> io::Result<()> {
        let (output, table) = &mut *self.written.lock();
        let mut encoded = Vec::new();
        codec::encode(table, &mut encoded);
        output.write_all(&encoded)?;
        output.write_all(&trailer_of(&encoded))?;
        output.flush()
    }
}

impl fmt::Display for ArchiveWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the export")
    }
}

impl Storage for ArchiveWriter {
    fn list(&self) -> io::Result<Table> {
        Ok(self.written.lock().1.clone())
    }

    fn read(&self, _: &str) -> io::Result<Box<dyn Read + Send>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.written.lock().1.push((self.prefix.clone() + name, 0));
        Ok(Arc::new(self.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let [from, to] = [from, to].map(|name| self.prefix.clone() + name);
        self.written.lock().1.iter_mut().filter(|(name, _)| *name == from).for_each(|(name, _)| name.clone_from(&to));
        Ok(())
    }
}

impl File for ArchiveWriter {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let (output, table) = &mut *self.written.lock();
        table.last_mut().ok_or(io::ErrorKind::NotFound)?.1 += bytes.len() as u64;
        output.write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
