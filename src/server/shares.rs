//! How the descriptors that sockets may take are divided, so that a crowd at one port leaves room at the others.

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// Room for some dozen nodes with a link from each of their shards.
const MAX_LINKS: usize = 4096;
const MAX_GREETINGS: usize = 256;

#[derive(Clone, Copy)]
pub struct Shares {
    pub clients: usize,
    pub admin: usize,
    /// Links from other nodes.
    pub links: usize,
    /// Connections to the peer port that are not links yet.
    pub greetings: usize,
}

impl Shares {
    pub fn of(sockets: usize, has_admin_port: bool, has_peer_port: bool) -> Self {
        let share = |is_open, part, most: usize| if is_open { most.min(sockets / part) } else { 0 };
        let admin = share(has_admin_port, 16, MAX_ADMIN_CONNECTIONS);
        let (links, greetings) =
            (share(has_peer_port, 4, MAX_LINKS), share(has_peer_port, 16, MAX_GREETINGS));
        Self { clients: sockets - admin - links - greetings, admin, links, greetings }
    }
}
