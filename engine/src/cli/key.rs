//! `--key-file`.

use std::{fs::File, io::Read, path::PathBuf};

use anyhow::Context;
use clap::Args;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::SealingKey;

const MAX_BYTES: u64 = 4096;

#[derive(Args)]
pub(super) struct KeyFlag {
    /// A file of at least 32 random bytes, which seals the values that the journal would otherwise withhold
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl KeyFlag {
    pub(super) fn read(&self) -> anyhow::Result<Option<SealingKey>> {
        let Some(path) = &self.key_file else { return Ok(None) };
        let read = || {
            let (file, mut secret) = (File::open(path)?, Vec::new());
            let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
            text.take(MAX_BYTES + 1).read_to_end(&mut secret)?;
            anyhow::ensure!(secret.len() as u64 <= MAX_BYTES, "it is past the limit of {MAX_BYTES} bytes");
            Ok(Some(SealingKey::new(&secret)?))
        };
        read().with_context(|| format!("cannot use the key file {}", path.display()))
    }
}
