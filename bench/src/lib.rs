//! The Penstock lab: load and measurement for any Kafka broker.
