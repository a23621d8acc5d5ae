//! Kafka framing, the request guard and a small client.
