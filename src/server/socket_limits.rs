//! Divides the file descriptors for sockets among the listeners, so that a flood of connections to one cannot
//! starve the others.

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// Enough for a few dozen nodes, with a connection from each of their shards.
const MAX_PEER_CONNECTIONS: usize = 4096;
const MAX_PEER_HANDSHAKES: usize = 256;

#[derive(Clone, Copy)]
pub struct SocketLimits {
    pub clients: usize,
    pub admin: usize,
    /// Established connections from other nodes.
    pub peer_connections: usize,
    /// Connections to the peer port that have not finished their handshake.
    pub peer_handshakes: usize,
}

impl SocketLimits {
    pub fn of(sockets: usize, has_admin_port: bool, has_peer_port: bool) -> Self {
        let share = |is_open, part, most: usize| if is_open { most.min(sockets / part) } else { 0 };
        let admin = share(has_admin_port, 16, MAX_ADMIN_CONNECTIONS);
        let (peers, handshakes) =
            (share(has_peer_port, 4, MAX_PEER_CONNECTIONS), share(has_peer_port, 16, MAX_PEER_HANDSHAKES));
        Self {
            clients: sockets - admin - peers - handshakes,
            admin,
            peer_connections: peers,
            peer_handshakes: handshakes,
        }
    }
}
