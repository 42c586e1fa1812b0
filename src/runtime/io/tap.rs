//! Records which buffers were used for disk and socket I/O, so that tests can verify zero-copy fetches.

use std::sync::{Arc, Mutex};

use bytes::Bytes;

#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Seen>>);

/// The buffers are kept, so that no address is used twice.
#[derive(Default)]
struct Seen {
    disk: Vec<Bytes>,
    socket: Vec<Bytes>,
}

impl Tap {
    pub(super) fn saw_disk_buffer(&self, buffer: &Bytes) {
        self.0.lock().unwrap().disk.push(buffer.clone());
    }

    pub(super) fn saw_socket_write(&self, chunks: &[Bytes], mut sent: usize) {
        for chunk in chunks {
            let taken = sent.min(chunk.len());
            self.0.lock().unwrap().socket.push(chunk.slice(..taken));
            sent -= taken;
        }
    }

    /// How many of the bytes sent so far lay in a buffer that a disk read filled or a disk write took.
    pub fn bytes_sent_from_disk_buffers(&self) -> usize {
        let seen = self.0.lock().unwrap();
        let is_from_disk =
            |chunk: &&Bytes| seen.disk.iter().any(|disk| disk.as_ptr_range().contains(&chunk.as_ptr()));
        seen.socket.iter().filter(is_from_disk).map(Bytes::len).sum()
    }
}
