//! Random ids, digests and sealed values, from `ring`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

pub fn random_id() -> String {
    hex(&random::<16>())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn to_text(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

pub fn from_text(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.trim()).ok()
}

/// Seals with the first of its keys, and opens with any.
pub struct Sealer(Vec<LessSafeKey>);

impl Sealer {
    pub fn new_key() -> String {
        to_text(&random::<32>())
    }

    /// Reads the keys from text, one to a line.
    pub fn new(keys: &str) -> Option<Self> {
        let key = |text| {
            UnboundKey::new(&CHACHA20_POLY1305, &from_text(text)?).ok().map(LessSafeKey::new)
        };
        keys.split_whitespace()
            .map(key)
            .collect::<Option<Vec<_>>>()
            .filter(|keys| !keys.is_empty())
            .map(Self)
    }

    /// Encrypts the bytes. The result opens only under the same `label`.
    pub fn seal(&self, label: &str, mut bytes: Vec<u8>) -> String {
        let nonce = random::<NONCE_LEN>();
        let sealed = self.0[0].seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(label),
            &mut bytes,
        );
        sealed.expect("a record is far below the cipher's limit of 256 GiB");
        to_text(&[&nonce[..], &bytes].concat())
    }

    pub fn open(&self, label: &str, text: &str) -> Option<Vec<u8>> {
        let bytes = from_text(text)?;
        let (nonce, sealed) = bytes.split_first_chunk::<NONCE_LEN>()?;
        self.0.iter().find_map(|key| {
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let mut copy = sealed.to_vec();
            Some(key.open_in_place(nonce, Aad::from(label), &mut copy).ok()?.to_vec())
        })
    }
}
