//! The library as another program uses it. All of it is one binary, since each costs a link.

mod calls;
mod cluster;
mod formats;
mod groups;
mod kafka_client;
mod lifecycle;
mod rig;
mod transactions;
mod transports;
mod workers;
