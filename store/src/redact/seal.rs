//! Keeps withheld values for whoever has the key.

use std::{fmt, sync::Arc};

use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, Generate, KeyInit},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const SHORTEST_SECRET: usize = 32;
const NONCE_BYTES: usize = 24;

/// Seals what the journal would otherwise withhold, so that a replay with the same key is complete.
#[derive(Clone)]
pub struct SealingKey(Arc<XChaCha20Poly1305>);

/// A secret that is too short to be a key.
#[derive(Debug, thiserror::Error)]
#[error("a key needs at least {SHORTEST_SECRET} random bytes; make one with `openssl rand -base64 32`")]
pub struct ShortKey;

/// A nonce, and then the ciphertext with its tag.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "serde_bytes")] Box<[u8]>);

impl SealingKey {
    /// Derives a key from random bytes or their text. White space around them does not count.
    pub fn new(secret: &[u8]) -> Result<Self, ShortKey> {
        // Raw bytes may begin or end with what looks like white space.
        let is_long = secret.len() >= SHORTEST_SECRET && secret.trim_ascii().len() >= SHORTEST_SECRET - 4;
        let cipher = XChaCha20Poly1305::new_from_slice(&Sha256::digest(secret.trim_ascii()));
        cipher.ok().filter(|_| is_long).map(|cipher| Self(Arc::new(cipher))).ok_or(ShortKey)
    }

    /// Encrypts. The nonce comes from the operating system, since a seeded one would repeat.
    pub fn seal(&self, clear: &[u8]) -> Sealed {
        let nonce = XNonce::generate();
        let ciphertext = self.0.encrypt(&nonce, clear).expect("a value is far below the cipher's limit");
        Sealed([&nonce[..], &ciphertext].concat().into())
    }

    /// Gives nothing for what another key sealed.
    pub fn open(&self, sealed: &Sealed) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = sealed.0.split_first_chunk::<NONCE_BYTES>()?;
        self.0.decrypt(&XNonce::from(*nonce), ciphertext).ok()
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sealed({} bytes)", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_opens_a_value_and_no_two_seals_are_alike() {
        let secret = "k".repeat(44);
        let [key, resaved, other] = [secret.clone(), format!("{secret}\r\n"), format!("{secret}!")]
            .map(|secret| SealingKey::new(secret.as_bytes()).unwrap());
        let sealed = key.seal(b"hush");
        assert_eq!((resaved.open(&sealed), other.open(&sealed)), (Some(b"hush".into()), None));
        assert_ne!(sealed, key.seal(b"hush"));
        assert!(SealingKey::new(b"hunter2").is_err() && SealingKey::new(&[b' '; 64]).is_err());
    }
}
