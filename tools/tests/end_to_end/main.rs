//! Black-box tests of the `penstock` binary, over TCP, signals and its log.
//!
//! Each test starts a broker or a cluster of its own. With `PENSTOCK_TEST_BOOTSTRAP=HOST:PORT`, the
//! `protocol` and `librdkafka` tests use that single-node broker instead, which is how their
//! expectations are checked against Apache Kafka. They leave their uniquely named topics on it.
//!
//! The `power_cut` and `full_disk` tests mount an image, and are skipped where that can't be done.
//! With `PENSTOCK_TEST_REQUIRE_ROOT=1` they fail instead.

mod batch;
mod broker;
mod driver;
mod image;
mod socket;

mod admin;
mod advertised;
mod cleanup;
mod cluster;
mod command;
mod folders;
mod full_disk;
mod groups;
mod kernel;
mod librdkafka;
mod lifecycle;
mod limits;
mod monitoring;
mod power_cut;
mod protocol;
mod restart;
mod security;
mod stored;
mod strictness;
mod transactions;
mod variables;
