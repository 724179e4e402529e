//! Bounds the memory that runners' calls take in a web process, which also has webhooks to take.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context as _, Result, ensure};
use axum::body::Bytes;
use rmp::Marker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const LARGE_BODY: usize = 8 << 20;
const LARGE_BODIES_AT_ONCE: usize = 2;
const ANSWERS_BUILT_AT_ONCE: usize = 4;
/// A value of one byte can take some tens of bytes once it is decoded.
const MOST_VALUES: usize = 2_000_000;

/// One pool's turns at what takes much memory. Each pool has its own, so that a slow link holds up no other pool.
#[derive(Clone)]
pub struct Turns {
    transfers: Arc<Semaphore>,
    builds: Arc<Semaphore>,
}

impl Turns {
    pub fn of(pool: Option<&str>) -> Self {
        static BY_POOL: Mutex<BTreeMap<Option<String>, Turns>> = Mutex::new(BTreeMap::new());
        let new = || Self {
            transfers: Semaphore::new(LARGE_BODIES_AT_ONCE).into(),
            builds: Semaphore::new(ANSWERS_BUILT_AT_ONCE).into(),
        };
        BY_POOL.lock().unwrap_or_else(PoisonError::into_inner).entry(pool.map(String::from)).or_insert_with(new).clone()
    }

    /// A small body needs no turn.
    pub async fn to_transfer(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        if bytes > LARGE_BODY { self.transfers.clone().acquire_owned().await.ok() } else { None }
    }

    pub async fn to_build(&self) -> Option<OwnedSemaphorePermit> {
        self.builds.clone().acquire_owned().await.ok()
    }

    /// The answer as a body that keeps its turn until its last byte is sent.
    pub async fn hold_until_sent(&self, answer: Vec<u8>) -> Bytes {
        struct Sending {
            answer: Vec<u8>,
            _turn: Option<OwnedSemaphorePermit>,
        }
        impl AsRef<[u8]> for Sending {
            fn as_ref(&self) -> &[u8] {
                &self.answer
            }
        }
        Bytes::from_owner(Sending { _turn: self.to_transfer(answer.len()).await, answer })
    }
}

/// Counts the values of a MessagePack body without decoding any. A true call is large only by its texts and files.
pub fn ensure_few_values(mut body: &[u8]) -> Result<()> {
    let mut values = 0;
    while let Some((marker, rest)) = body.split_first() {
        values += 1;
        ensure!(values <= MOST_VALUES, "the call has more than {MOST_VALUES} values");
        let (length_bytes, fixed_bytes) = sizes(Marker::from_u8(*marker));
        let after_value = rest.split_at_checked(length_bytes).and_then(|(length, rest)| {
            rest.get(length.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)) + fixed_bytes..)
        });
        body = after_value.context("the call is cut short")?;
    }
    Ok(())
}

/// After this marker: how many bytes give the length of the value's content, and how many more the value has besides.
/// The items of an array or a map follow as values of their own.
fn sizes(marker: Marker) -> (usize, usize) {
    use Marker::*;
    match marker {
        FixPos(_) | FixNeg(_) | Null | True | False | Reserved | FixArray(_) | FixMap(_) => (0, 0),
        FixStr(length) => (0, length.into()),
        U8 | I8 => (0, 1),
        U16 | I16 | Array16 | Map16 | FixExt1 => (0, 2),
        FixExt2 => (0, 3),
        U32 | I32 | F32 | Array32 | Map32 => (0, 4),
        FixExt4 => (0, 5),
        U64 | I64 | F64 => (0, 8),
        FixExt8 => (0, 9),
        FixExt16 => (0, 17),
        Str8 | Bin8 => (1, 0),
        Str16 | Bin16 => (2, 0),
        Str32 | Bin32 => (4, 0),
        Ext8 => (1, 1),
        Ext16 => (2, 1),
        Ext32 => (4, 1),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_may_be_large_by_its_texts_but_not_by_its_number_of_values() {
        let texts = [0, 31, 200, 60_000, 3 * MOST_VALUES].map(|length| "x".repeat(length));
        let call =
            json!({ "texts": texts, "numbers": [-1, 200, -40_000, 1u64 << 40, 0.5], "many": vec![true; 70_000] });
        let packed = rmp_serde::to_vec_named(&call).unwrap();

        assert!(ensure_few_values(&packed).is_ok());
        assert!(ensure_few_values(&packed[..packed.len() / 2]).is_err());
        assert!(ensure_few_values(&rmp_serde::to_vec(&vec![""; MOST_VALUES]).unwrap()).is_err());
    }
}
