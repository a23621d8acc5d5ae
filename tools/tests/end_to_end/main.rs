//! Black-box tests of the `penstock` binary, over TCP, signals and its log.
//!
//! Each test starts a broker of its own. With `PENSTOCK_TEST_BOOTSTRAP=HOST:PORT`, the `protocol`
//! and `librdkafka` tests use that single-node broker instead, which is how their expectations are
//! checked against Apache Kafka. They leave their uniquely named topics behind on it.

mod batch;
mod broker;
mod driver;
mod socket;

mod librdkafka;
mod lifecycle;
mod limits;
mod protocol;
mod strictness;
