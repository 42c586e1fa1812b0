//! Divides the file descriptors for sockets among the listeners, so that a flood of connections to one cannot
//! starve the others.

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// Enough for a few dozen nodes, with a connection from each of their shards.
const MAX_PEER_CONNECTIONS: usize = 4096;
const MAX_PEER_HANDSHAKES: usize = 256;

#[derive(Clone, Copy)]
// RENAME: SocketLimits
pub struct Shares {
    pub clients: usize,
    pub admin: usize,
    /// Established connections from other nodes.
    // RENAME: peer_connections
    pub links: usize,
    /// Connections to the peer port that have not finished their handshake.
    // RENAME: peer_handshakes
    pub greetings: usize,
}

impl Shares {
    pub fn of(sockets: usize, has_admin_port: bool, has_peer_port: bool) -> Self {
        let share = |is_open, part, most: usize| if is_open { most.min(sockets / part) } else { 0 };
        let admin = share(has_admin_port, 16, MAX_ADMIN_CONNECTIONS);
        let (peers, handshakes) =
            (share(has_peer_port, 4, MAX_PEER_CONNECTIONS), share(has_peer_port, 16, MAX_PEER_HANDSHAKES));
        Self { clients: sockets - admin - peers - handshakes, admin, links: peers, greetings: handshakes }
    }
}
