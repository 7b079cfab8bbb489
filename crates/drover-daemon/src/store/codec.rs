//! Records as bytes in the store: versioned JSON, sealed where it may hold a secret.

use drover_core::{Key, Record};
use serde::{Deserialize, Serialize};

use crate::state_dir::Sealer;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<R> {
    format: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<R>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<String>,
}

pub struct Codec(pub Sealer);

pub fn is_sealed(key: &Key) -> bool {
    matches!(key, Key::Chunk(_) | Key::Request(_) | Key::Call(_) | Key::Journal(_))
}

impl Codec {
    pub fn encode(&self, key: &Key, record: &Record) -> serde_json::Result<Vec<u8>> {
        let plain = is_sealed(key).then(|| serde_json::to_vec(record)).transpose()?;
        let sealed = plain.map(|plain| self.0.seal(&key.to_string(), plain));
        serde_json::to_vec(&Envelope {
            format: FORMAT,
            record: sealed.is_none().then_some(record),
            sealed,
        })
    }

    pub fn decode(&self, key: &Key, bytes: &[u8]) -> Result<Record, String> {
        let damaged = |error: serde_json::Error| {
            format!("the record {key} is damaged at byte {}", error.column())
        };
        // A record that does not parse is read again, to learn whether an unknown format is the
        // cause.
        let envelope = serde_json::from_slice::<Envelope<Record>>(bytes).or_else(|error| {
            match serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(bytes) {
                Ok(Envelope { format, .. }) if format != FORMAT => {
                    Ok(Envelope { format, record: None, sealed: None })
                }
                _ => Err(damaged(error)),
            }
        })?;
        match envelope {
            Envelope { format, .. } if format != FORMAT => {
                Err(format!("the record {key} has format {format}, which needs a newer Drover"))
            }
            Envelope { sealed: Some(sealed), .. } => {
                let plain = self.0.open(&key.to_string(), &sealed);
                serde_json::from_slice(
                    &plain.ok_or(format!("the record {key} does not open with this host's key"))?,
                )
                .map_err(damaged)
            }
            Envelope { record, .. } => {
                record.map(migrated).ok_or_else(|| format!("the record {key} is empty"))
            }
        }
    }
}

/// Format 3 said only in its error that a job was put off.
fn migrated(mut record: Record) -> Record {
    if let Record::Job(job) = &mut record {
        job.put_off |=
            job.error.iter().any(|error| error.ends_with("is out of reach, and stays pending"));
    }
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codec() -> Codec {
        Codec(Sealer::new(&Sealer::new_key()).unwrap())
    }

    #[test]
    fn specs_are_sealed_to_their_key_and_their_cluster() {
        let chunk = r#"{"chunk": {"put": [{"kind": "Secret", "name": "s", "data": {"k": "hunter2"}}], "remove": []}}"#;
        let ours = codec();
        let key = Key::Chunk(1);
        let record = serde_json::from_str(chunk).unwrap();
        let bytes = ours.encode(&key, &record).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("hunter2"));
        assert_eq!(ours.decode(&key, &bytes), Ok(record));
        assert!(ours.decode(&Key::Chunk(2), &bytes).unwrap_err().contains("does not open"));
        assert!(codec().decode(&key, &bytes).unwrap_err().contains("does not open"));
    }

    #[test]
    fn a_job_that_format_3_put_off_is_still_put_off() {
        let is_put_off = |error: &str| {
            let job = serde_json::json!({"id": "7", "state": "cancelled", "error": error});
            let stored = serde_json::json!({"format": 1, "record": {"job": job}}).to_string();
            let record = codec().decode(&Key::Head, stored.as_bytes()).unwrap();
            matches!(record, Record::Job(job) if job.put_off)
        };
        assert!(is_put_off("h2 is out of reach, and stays pending"));
        assert!(!is_put_off("root@h1 cancelled it"));
    }

    #[test]
    fn a_newer_format_is_named_and_not_guessed_at() {
        let error =
            codec().decode(&Key::Head, br#"{"format": 2, "record": {"later": 1}}"#).unwrap_err();
        assert_eq!(error, "the record head has format 2, which needs a newer Drover");
    }
}
