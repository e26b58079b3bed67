//! Copies of passing bodies, within a limit for each and one for all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::{LARGEST_BODY, LARGEST_FOLDER};

/// The memory that a run's captures share.
#[derive(Clone, Default)]
pub struct Room(Arc<AtomicUsize>);

pub struct Capture {
    room: Room,
    bytes: Vec<u8>,
    overflow: Option<String>,
}

pub(crate) fn too_large() -> String {
    format!("its body is larger than the limit of {} MiB", LARGEST_BODY >> 20)
}

impl Room {
    /// `announced` is the least that the body will hold.
    pub fn capture(&self, announced: u64) -> Capture {
        Capture { room: self.clone(), bytes: Vec::new(), overflow: (announced > LARGEST_BODY as u64).then(too_large) }
    }
}

impl Capture {
    pub fn push(&mut self, chunk: &[u8]) {
        if self.overflow.is_some() {
            return;
        }
        let take = |used: usize| Some(used + chunk.len()).filter(|used| *used <= LARGEST_FOLDER);
        if self.bytes.len() + chunk.len() > LARGEST_BODY {
            self.overflow = Some(too_large());
        } else if self.room.0.fetch_update(Relaxed, Relaxed, take).is_err() {
            self.overflow = Some(format!("the run's bodies are larger than the limit of {} MiB", LARGEST_FOLDER >> 20));
        } else {
            return self.bytes.extend_from_slice(chunk);
        }
        self.release();
    }

    /// All that was pushed, or why it is not there.
    pub fn finish(mut self) -> Result<Bytes, String> {
        self.overflow.take().map_or_else(|| Ok(self.release().into()), Err)
    }

    fn release(&mut self) -> Vec<u8> {
        self.room.0.fetch_sub(self.bytes.len(), Relaxed);
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.release();
    }
}
