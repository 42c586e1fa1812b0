//! How large a buffer to give to the next read from a socket.
//!
//! A read holds its buffer for as long as the peer stays silent. So a peer earns large buffers by what it has
//! just sent, and between its messages it gets only a small one.

const MIN_BYTES: usize = 512;
/// Enough for most requests other than large writes.
const MAX_IDLE_BYTES: usize = 2 << 10;
/// One large message must not let the first bytes of the next reserve as much. This still gives a request of
/// 1 MiB one buffer.
const MAX_REMEMBERED_BYTES: usize = 132 << 10;

#[derive(Clone, Copy, Default)]
pub struct ReadSize {
    recent_bytes: usize,
}

impl ReadSize {
    /// A buffer is at most this many times what the peer has just sent.
    pub const GROWTH: usize = 8;

    /// For the start of a message, which may never come.
    pub fn when_idle(self) -> usize {
        self.up_to(MAX_IDLE_BYTES)
    }

    /// For the rest of a message that has begun.
    pub fn up_to(self, max_bytes: usize) -> usize {
        self.recent_bytes.saturating_mul(Self::GROWTH).max(MIN_BYTES).min(max_bytes)
    }

    /// Notes a finished read or message.
    pub fn set(&mut self, received_bytes: usize) {
        self.recent_bytes = received_bytes.min(MAX_REMEMBERED_BYTES);
    }

    /// Notes a part of a message, unless more is known already.
    pub fn raise(&mut self, received_bytes: usize) {
        self.recent_bytes = self.recent_bytes.max(received_bytes);
    }
}
