//! Every setting, declared once. Validation, DescribeConfigs and the tables of
//! `docs/configuration.md` all come from here.
//!
//! A setting is read at the start, unless it has a topic key or another `timing`: those also change
//! while the broker runs. No live one holds a secret.

use super::setting::Kind::{
    Bool, Choice, Choices, Int, List, Long, Password, Paths, Ratio, Replicas, Short, Text,
};
use super::setting::Timing::{LiveForCluster, OnlyLive};
use super::setting::{Kind, Name, Setting};

const UNLIMITED: &str = "9223372036854775807";
const BY_RACK: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const AUTHORIZERS: &[&str] = &[
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];
pub(super) const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const MECHANISMS: &[&str] = &["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"];
const STORES: &[&str] = &["PEM", "PKCS12", "JKS"];
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

const fn int(min: i64) -> Kind {
    Int(min, i32::MAX as i64)
}

const fn name(key: &'static str, scale: i64) -> Name {
    Name { key, scale }
}

/// Declares a constant per setting, and `ALL`, which lists them.
macro_rules! settings {
    ($(
        $id:ident($key:literal, $kind:expr) $(.$option:ident($($argument:expr)?))*: $help:literal;
    )*) => {
        $(pub(super) const $id: &Setting =
            &Setting::new($key, $kind, $help)$(.$option($($argument)?))*;)*
        pub(super) const ALL: &[&Setting] = &[$($id),*];
    };
}

settings! {
    NODE_ID("node.id", int(0)).or(&[name("broker.id", 1)]).default("1"):
        "This node's id.";
    CLUSTER_ID("cluster.id", Text):
        "The id that a new cluster shows to clients. Unset, it is random. A node refuses a cluster \
         that was given another.";
    RACK("broker.rack", Text):
        "The rack that clients are told this broker is in.";
    ROLES("process.roles", Choices(&["broker", "controller"])).default("broker,controller"):
        "What this node does: a broker serves clients, and a controller votes in the quorum.";
    VOTERS("controller.quorum.voters", List):
        "The voters of the metadata quorum, as `id@host:port`, the same on every node.";
    QUORUM_BOOTSTRAP("controller.quorum.bootstrap.servers", List):
        "Where a running quorum is, as `host:port`, if the voters aren't listed. A node that names \
         only itself starts one when a new node asks to join.";
    AUTO_JOIN("controller.quorum.auto.join.enable", Bool).default("true"):
        "Whether a controller that finds the quorum by its bootstrap servers becomes a voter by \
         itself. If not, it observes until it is added.";
    MAX_FEATURE_LEVEL("feature.level.max", Short(1)):
        "The highest feature level that this node offers, which holds the whole cluster back. \
         Unset, it is the newest that this release has.";
    HEARTBEAT("broker.heartbeat.interval.ms", int(10)).default("250"):
        "How often a broker tells the quorum that it is alive.";
    SESSION("broker.session.timeout.ms", int(100)).default("2000"):
        "The silence after which the quorum's leader fences a broker. Unset, it is at least four \
         heartbeats.";
    CONTROLLED_SHUTDOWN("controlled.shutdown.enable", Bool).default("true"):
        "Whether a stopping broker first hands over the partitions it leads.";
    AUTO_REBALANCE("auto.leader.rebalance.enable", Bool).default("true"):
        "Whether leadership returns to each partition's first replica.";
    REBALANCE_CHECK("leader.imbalance.check.interval.seconds", Long(1)).default("10"):
        "How often leadership is returned to each partition's first replica.";
    REPLICA_LAG("replica.lag.time.max.ms", Long(1)).default("30000"):
        "How long a follower may be behind before it leaves the in-sync set.";
    ZERO_COPY_MIN("replica.zero.copy.min.bytes", int(0)).default("65536"):
        "Live batches from this size go to followers by `sendfile`, and smaller ones from the \
         buffer they arrived in.";
    CATCH_UP_RATE("replica.catch.up.bytes.per.second", Long(1)).default(UNLIMITED):
        "The most bytes a second that this broker sends to followers that are catching up.";
    LEADER_RATE("leader.replication.throttled.rate", Long(1)).timing(OnlyLive).default(UNLIMITED):
        "Bytes a second that this broker's throttled leaders send to followers out of sync.";
    FOLLOWER_RATE("follower.replication.throttled.rate", Long(1)).timing(OnlyLive)
        .default(UNLIMITED):
        "Bytes a second that this broker's throttled followers are sent while out of sync.";
    FOLDER_RATE("replica.alter.log.dirs.io.max.bytes.per.second", Long(1)).timing(OnlyLive)
        .default(UNLIMITED):
        "No effect: replicas don't move between a broker's folders.";

    LISTENERS("listeners", List).default("PLAINTEXT://127.0.0.1:9092"):
        "The addresses to serve, as `NAME://host:port`. An empty host means every interface, and \
         port 0 a free port.";
    ADVERTISED("advertised.listeners", List):
        "The address that clients are told for each listener. Unset, it is the listener's own, \
         with the machine's host name in place of a wildcard.";
    PROTOCOL_MAP("listener.security.protocol.map", List):
        "Each listener's protocol, as `NAME:PLAINTEXT`. Not needed for controller listeners, or \
         for one named after its protocol.";
    INTER_BROKER("inter.broker.listener.name", Text):
        "The listener for other brokers. It must be a client listener. Unset, it is `PLAINTEXT`, \
         or else the first.";
    CONTROLLER_NAMES("controller.listener.names", List):
        "The listeners that belong to the quorum. A voter binds the first. Unset, it is the one \
         named `CONTROLLER`.";
    METRICS_LISTENER("metrics.listener", Text):
        "Where to serve `/metrics`, `/healthz` and `/readyz` over HTTP, as `host:port`. Unset, \
         they aren't served.";

    NUM_SHARDS("num.shards", Int(1, 1024)):
        "Shard threads. Unset, there is one per allowed core. They are pinned only when they \
         equal the allowed cores in number.";
    IO_BACKEND("io.backend", Choice(&["auto", "io_uring", "epoll"])).default("auto"):
        "The kernel interface for I/O. `auto` falls back to epoll where io_uring is blocked, and \
         `io_uring` refuses to.";

    AUTO_CREATE("auto.create.topics.enable", Bool).default("true"):
        "Whether a client creates a topic by asking for its metadata.";
    DELETE_TOPICS("delete.topic.enable", Bool).default("true"):
        "Whether topics can be deleted.";
    NUM_PARTITIONS("num.partitions", int(1)).default("1"):
        "Partitions of a topic that doesn't give a count.";
    REPLICATION_FACTOR("default.replication.factor", Int(1, i16::MAX as i64)).default("1"):
        "Replicas of a topic that doesn't give a count. Unset, it is the number of brokers, up \
         to 3.";
    MAX_PARTITIONS("max.partitions", int(1)).default("100000"):
        "The most partitions in the cluster.";

    OFFSETS_PARTITIONS("offsets.topic.num.partitions", int(1)).default("50"):
        "Partitions of `__consumer_offsets`, when it is created. Each has a group coordinator.";
    OFFSETS_REPLICAS("offsets.topic.replication.factor", Short(1)).default("3"):
        "Replicas of `__consumer_offsets`. Unset, it is the number of brokers, up to 3.";
    OFFSETS_SEGMENT_BYTES("offsets.topic.segment.bytes", int(1024)).default("104857600"):
        "The segment size of `__consumer_offsets`, when it is created.";
    OFFSETS_COMMIT_TIMEOUT("offsets.commit.timeout.ms", int(1)).default("5000"):
        "How long a coordinator waits for its records to be replicated.";
    OFFSET_METADATA("offset.metadata.max.bytes", int(0)).default("4096"):
        "The longest text that a commit may attach to an offset, in characters.";
    OFFSETS_RETENTION("offsets.retention.minutes", int(1)).default("10080"):
        "How long an offset is kept that no member subscribes to.";
    OFFSETS_RETENTION_CHECK("offsets.retention.check.interval.ms", Long(1)).default("600000"):
        "How often expired offsets and unused groups are removed.";
    MAX_GROUPS("group.coordinator.max.groups", int(1)).default("10000"):
        "The most groups in each partition of `__consumer_offsets`.";
    MEMBER_BYTES("group.member.metadata.max.bytes", int(1)).default("1048576"):
        "The most bytes that one group member's names and subscription may take.";
    GROUP_BYTES("group.metadata.max.bytes", int(1)).default("8388608"):
        "The most bytes that a group's members may take together. A classic group's assignments \
         may take as much again.";
    GROUP_MIN_SESSION("group.min.session.timeout.ms", int(0)).default("6000"):
        "The shortest session that a member of a classic group may ask for.";
    GROUP_MAX_SESSION("group.max.session.timeout.ms", int(0)).default("1800000"):
        "The longest session that a member of a classic group may ask for.";
    GROUP_INITIAL_DELAY("group.initial.rebalance.delay.ms", int(0)).default("3000"):
        "How long an empty classic group waits for more members after one joins.";
    GROUP_MAX_SIZE("group.max.size", int(1)).default("10000"):
        "The most members of a classic group.";
    GROUP_MAX_PENDING("group.max.pending.members", int(1)).default("10000"):
        "The most member ids that a classic group has given out and not yet seen again.";
    CONSUMER_MAX_SIZE("group.consumer.max.size", int(1)).default("10000"):
        "The most members of a group that uses the consumer protocol.";
    CONSUMER_ASSIGNORS("group.consumer.assignors", List).default("uniform,range"):
        "The assignors that members may ask for, of `uniform` and `range`. The first is the \
         default.";
    CONSUMER_MIGRATION("group.consumer.migration.policy", Choice(&["disabled"]))
        .default("disabled").default_only("a group changes protocol only while it is empty"):
        "Whether a group with members can change protocol.";
    CONSUMER_SESSION("group.consumer.session.timeout.ms", int(1)).default("45000"):
        "The silence after which a member is removed, under the consumer protocol.";
    CONSUMER_MIN_SESSION("group.consumer.min.session.timeout.ms", int(1)).default("45000"):
        "The least that `group.consumer.session.timeout.ms` may be.";
    CONSUMER_MAX_SESSION("group.consumer.max.session.timeout.ms", int(1)).default("60000"):
        "The most that `group.consumer.session.timeout.ms` may be.";
    CONSUMER_HEARTBEAT("group.consumer.heartbeat.interval.ms", int(1)).default("5000"):
        "How often members are told to send a heartbeat, under the consumer protocol.";
    CONSUMER_MIN_HEARTBEAT("group.consumer.min.heartbeat.interval.ms", int(1)).default("5000"):
        "The least that `group.consumer.heartbeat.interval.ms` may be.";
    CONSUMER_MAX_HEARTBEAT("group.consumer.max.heartbeat.interval.ms", int(1)).default("15000"):
        "The most that `group.consumer.heartbeat.interval.ms` may be.";
    CONSUMER_ASSIGNMENT("group.consumer.assignment.interval.ms", int(0)).default("1000"):
        "The least time between two runs of a group's assignor.";
    CONSUMER_MIN_ASSIGNMENT("group.consumer.min.assignment.interval.ms", int(0)).default("0"):
        "The least that `group.consumer.assignment.interval.ms` may be.";
    CONSUMER_MAX_ASSIGNMENT("group.consumer.max.assignment.interval.ms", int(0)).default("15000"):
        "The most that `group.consumer.assignment.interval.ms` may be.";

    TRANSACTION_PARTITIONS("transaction.state.log.num.partitions", int(1)).default("50"):
        "Partitions of `__transaction_state`, when it is created. Each has a transaction \
         coordinator.";
    TRANSACTION_REPLICAS("transaction.state.log.replication.factor", Short(1)).default("3"):
        "Replicas of `__transaction_state`. Unset, it is the number of brokers, up to 3.";
    TRANSACTION_MIN_ISR("transaction.state.log.min.isr", int(1)).default("2"):
        "The `min.insync.replicas` of `__transaction_state`, when it is created.";
    TRANSACTION_SEGMENT_BYTES("transaction.state.log.segment.bytes", int(1024))
        .default("104857600"):
        "The segment size of `__transaction_state`, when it is created.";
    TRANSACTION_MAX_TIMEOUT("transaction.max.timeout.ms", int(1)).default("900000"):
        "The longest `transaction.timeout.ms` that a producer may ask for.";
    TRANSACTION_VERIFICATION("transaction.partition.verification.enable", Bool).default("true")
        .default_only("a batch outside its transaction would block consumers for ever"):
        "Whether a partition checks that a batch's transaction is open there.";
    TRANSACTIONAL_ID_EXPIRATION("transactional.id.expiration.ms", int(1)).default("604800000"):
        "How long a transactional id is kept after its last transaction.";
    MAX_TRANSACTIONAL_IDS("transaction.coordinator.max.ids", int(1)).default("100000"):
        "The most transactional ids in each partition of `__transaction_state`.";

    INTER_BROKER_PROTOCOL("security.inter.broker.protocol", Choice(PROTOCOLS)):
        "The protocol between brokers. They replicate over the listener that is named after it.";
    SSL_KEYSTORE("ssl.keystore.location", Text):
        "A PEM or PKCS12 file with this node's key and certificates. A change is picked up.";
    SSL_KEYSTORE_TYPE("ssl.keystore.type", Choice(STORES)):
        "The key store's format. The value is only validated, since the format is detected from \
         the file's contents.";
    SSL_KEYSTORE_PASSWORD("ssl.keystore.password", Password):
        "The password of a PKCS12 key store.";
    SSL_KEY_PASSWORD("ssl.key.password", Password):
        "The password of an encrypted PEM key.";
    SSL_KEY("ssl.keystore.key", Password):
        "This node's private key as PEM text, in place of a key store file.";
    SSL_CHAIN("ssl.keystore.certificate.chain", Password):
        "This node's certificate chain as PEM text, for the key in `ssl.keystore.key`.";
    SSL_TRUSTSTORE("ssl.truststore.location", Text):
        "A PEM or PKCS12 file with the authorities to trust. A change is picked up.";
    SSL_TRUSTSTORE_TYPE("ssl.truststore.type", Choice(STORES)):
        "The trust store's format. The value is only validated, since the format is detected from \
         the file's contents.";
    SSL_TRUSTSTORE_PASSWORD("ssl.truststore.password", Password):
        "The password of a PKCS12 trust store.";
    SSL_AUTHORITIES("ssl.truststore.certificates", Password):
        "The certificate authorities to trust, as PEM text, in place of a trust store file.";
    SSL_CLIENT_AUTH("ssl.client.auth", Choice(&["none", "requested", "required"])).default("none"):
        "Whether clients show a certificate. A SASL_SSL listener needs this under its own prefix.";
    SSL_MAPPING("ssl.principal.mapping.rules", Text).default("DEFAULT"):
        "Turns a certificate's subject into a user's name: `RULE:pattern/replacement/[LU]` or \
         `DEFAULT`, comma-separated. The first that matches counts.";
    SSL_VERSIONS("ssl.enabled.protocols", List).default("TLSv1.2,TLSv1.3"):
        "The allowed versions of TLS. Versions before 1.2 are never used.";
    SSL_CIPHERS("ssl.cipher.suites", List):
        "The allowed TLS cipher suites. Those without forward secrecy and AEAD are never used.";
    SSL_NAMES("ssl.endpoint.identification.algorithm", Choice(&["https", "none"])).default("https"):
        "Whether a peer's certificate must name the host that was called. Empty means `none`.";
    SASL_MECHANISMS("sasl.enabled.mechanisms", Choices(MECHANISMS)):
        "The login mechanisms that a SASL listener accepts.";
    SASL_JAAS("sasl.jaas.config", Password):
        "This node's own `username` and `password`, and other users as `user_NAME`.";
    SASL_BROKERS("sasl.mechanism.inter.broker.protocol", Choice(MECHANISMS)):
        "How brokers log in to one another. Unset, by the strongest that the listener accepts.";
    SASL_QUORUM("sasl.mechanism.controller.protocol", Choice(MECHANISMS)):
        "How nodes log in to the voters. Unset, by the strongest that the listener accepts.";
    SASL_FRAME("sasl.server.max.receive.size", int(1)).default("32768"):
        "The largest request that a SASL listener accepts before a login.";
    REAUTHENTICATION("connections.max.reauth.ms", Long(0)).default("0"):
        "How long a login lasts before the client must repeat it. 0 means for ever.";
    FAILURE_DELAY("connection.failed.authentication.delay.ms", int(0)).default("100"):
        "How long a failed login waits for its answer.";
    LOGIN_TIMEOUT("connection.authentication.timeout.ms", int(1)).default("10000"):
        "How long a connection has for its TLS handshake and its login.";
    AUTHORIZER("authorizer.class.name", Choice(AUTHORIZERS)):
        "The authorizer. Setting it turns ACLs on.";
    SUPER_USERS("super.users", Text):
        "Who may do anything, as `User:NAME`, separated by semicolons.";
    ALLOW_UNLISTED("allow.everyone.if.no.acl.found", Bool).default("false"):
        "Whether a resource that no ACL covers is open to all.";

    REQUEST_MAX_BYTES("socket.request.max.bytes", int(1)).default("104857600"):
        "The largest request.";
    REQUEST_MAX_ELEMENTS("request.max.elements", int(1)).default("250000"):
        "The most array elements in one request, all its arrays together.";
    MAX_DECOMPRESSED("message.max.decompressed.bytes", int(1))
        .or(&[name("max.decompressed.message.bytes", 1)]).default("67108864"):
        "The most that a compressed batch may expand to.";
    QUEUED_BYTES("queued.max.request.bytes", Long(-1)).default("268435456"):
        "Request bytes that the whole broker holds before it stops reading sockets. -1 and 0 \
         mean the default.";
    MAX_CONNECTIONS("max.connections", int(1)).default("10000"):
        "The most client connections.";
    MAX_PER_ADDRESS("max.connections.per.ip", int(0)).default("2147483647"):
        "The most connections from one address.";
    ADDRESS_OVERRIDES("max.connections.per.ip.overrides", Text):
        "Connection limits that replace `max.connections.per.ip` for some addresses, as \
         comma-separated `address:count`.";
    MAX_IDLE("connections.max.idle.ms", Long(-1)).default("600000"):
        "How long an idle connection stays open. -1 means for ever.";
    RECEIVE_TIMEOUT("request.receive.timeout.ms", Long(1)).default("30000"):
        "How long a request has to arrive once it has started.";
    SEND_BUFFER("socket.send.buffer.bytes", int(-1)).default("-1"):
        "Each socket's send buffer. -1 leaves it to the kernel's tuning.";
    RECEIVE_BUFFER("socket.receive.buffer.bytes", int(-1)).default("-1"):
        "Each socket's receive buffer. -1 leaves it to the kernel's tuning.";
    LISTEN_BACKLOG("socket.listen.backlog.size", int(1)).default("1024"):
        "Connections that may wait to be accepted.";
    FETCH_MAX_BYTES("fetch.max.bytes", int(1024)).default("57671680"):
        "The most record bytes in a fetch reply. A larger first batch is still sent whole.";
    SELECTOR("replica.selector.class", Choice(&[BY_RACK])):
        "Sends a consumer that gives its `client.rack` to an in-sync follower in that rack.";
    FETCH_SESSIONS("max.incremental.fetch.session.cache.slots", int(0)).default("1000"):
        "The most incremental fetch sessions.";

    LOG_DIRS("log.dirs", Paths).or(&[name("log.dir", 1)]).default("./penstock-data"):
        "The data folders. The first also holds the metadata.";
    RESERVED_BYTES("log.dir.reserved.bytes", Long(0)).default("134217728"):
        "Produce is refused while the partition's disk has less than this free.";
    OPEN_SEGMENTS("log.max.open.segments", int(1)).default("1024"):
        "Idle segment files that the whole broker keeps open.";
    INDEX_CACHE("log.index.cache.bytes", Long(0)).default("67108864"):
        "Memory for cached segment indexes, in the whole broker.";
    RETENTION_CHECK("log.retention.check.interval.ms", Long(1)).default("300000"):
        "How often retention is applied.";
    CLEANER("log.cleaner.enable", Bool).default("true"):
        "Whether logs are compacted. Without compaction, the internal topics grow for ever.";
    CLEANER_BACKOFF("log.cleaner.backoff.ms", Long(0)).default("15000"):
        "How often to see whether a partition is due for compaction.";
    CLEANER_MEMORY("log.cleaner.dedupe.buffer.size", Long(1024)).default("134217728"):
        "Memory for compaction in the whole broker, at 25 bytes a key. More keys take more passes.";
    SCRUB_INTERVAL("log.scrub.interval.ms", Long(-1)).default("604800000"):
        "The pause between two scrubs, which check a replica's stored batches. -1 turns scrubs \
         off.";
    SCRUB_RATE("log.scrub.bytes.per.second", Long(1024)).default("4194304"):
        "How fast scrubs, the checks of stored batches, read in the whole broker.";
    JOURNAL("log.journal.enable", Bool).default("true"):
        "Whether small appends to many partitions are made durable with one write to their shard's \
         journal. Turning it off loses nothing, and costs a sync for each partition.";
    JOURNAL_BYTES("log.journal.bytes", Int(64 << 10, 1 << 30)).default("67108864"):
        "How large each shard's journal may grow. A larger one syncs segments less often, and \
         takes longer to replay after a crash.";
    CHECKPOINT("log.flush.offset.checkpoint.interval.ms", int(1)).default("60000"):
        "How often the synced position is recorded, which bounds what recovery rescans.";
    FLUSH_SCHEDULER("log.flush.scheduler.interval.ms", Long(0)).default(UNLIMITED):
        "Stands in for `flush.ms` where only `flush.messages` is set. It has no other effect.";
    PRODUCER_EXPIRATION("producer.id.expiration.ms", int(1)).default("86400000"):
        "How long a silent idempotent producer is remembered.";
    PRODUCER_CHECK("producer.id.expiration.check.interval.ms", int(1)).default("600000"):
        "How often expired idempotent producers are forgotten.";

    FLUSH_MESSAGES("log.flush.interval.messages", Long(1)).topic("flush.messages").default("1"):
        "The limit on unsynced records: a record is acknowledged once fewer than this many up to \
         it are unsynced. Unlimited where only `flush.ms` is set.";
    FLUSH_MS("log.flush.interval.ms", Long(0)).topic("flush.ms").default(UNLIMITED):
        "A sync starts within this time of a write. 0 syncs before every acknowledgement.";
    SEGMENT_BYTES("log.segment.bytes", int(1024)).topic("segment.bytes").default("1073741824"):
        "The size at which a new segment is started.";
    SEGMENT_MS("log.roll.ms", Long(1)).or(&[name("log.roll.hours", HOUR_MS)])
        .topic("segment.ms").default("604800000"):
        "The age, by record timestamps or by the clock, at which a new segment is started.";
    RETENTION_BYTES("log.retention.bytes", Long(-1)).topic("retention.bytes").default("-1"):
        "The size of a partition beyond which its oldest segments are deleted. -1 means no limit.";
    RETENTION_MS("log.retention.ms", Long(-1))
        .or(&[name("log.retention.minutes", MINUTE_MS), name("log.retention.hours", HOUR_MS)])
        .topic("retention.ms").default("604800000"):
        "The age beyond which segments are deleted. -1 means no limit.";
    INDEX_INTERVAL("log.index.interval.bytes", int(0)).topic("index.interval.bytes")
        .default("4096"):
        "Bytes of log between index entries.";
    MESSAGE_MAX_BYTES("message.max.bytes", int(0)).topic("max.message.bytes").default("1048588"):
        "The largest record batch, as it is sent.";
    TIMESTAMP_TYPE("log.message.timestamp.type", Choice(&["CreateTime", "LogAppendTime"]))
        .topic("message.timestamp.type").default("CreateTime"):
        "Whether records carry the producer's time or the broker's.";
    TIMESTAMP_BEFORE("log.message.timestamp.before.max.ms", Long(0))
        .topic("message.timestamp.before.max.ms").default(UNLIMITED):
        "How far a producer's timestamp may be behind the broker's clock.";
    TIMESTAMP_AFTER("log.message.timestamp.after.max.ms", Long(0))
        .topic("message.timestamp.after.max.ms").default("3600000"):
        "How far a producer's timestamp may be ahead of the broker's clock.";
    MIN_INSYNC("min.insync.replicas", int(1)).topic("min.insync.replicas")
        .timing(LiveForCluster).default("1"):
        "In-sync replicas that `acks=all` needs, up to the topic's replica count. Unset, it is 2 \
         from three replicas up.";
    UNCLEAN_ELECTION("unclean.leader.election.enable", Bool)
        .topic("unclean.leader.election.enable").default("false"):
        "Whether a replica that may lack acknowledged records leads when no other can.";
    CLEANUP_POLICY("log.cleanup.policy", Choices(&["compact", "delete"])).topic("cleanup.policy")
        .default("delete"):
        "How old records are removed: `delete` applies retention, and `compact` keeps the last \
         record of each key.";
    TOMBSTONE_MS("log.cleaner.delete.retention.ms", Long(0)).topic("delete.retention.ms")
        .default("86400000"):
        "How long a tombstone or marker stays once every replica has compacted past it.";
    MIN_LAG("log.cleaner.min.compaction.lag.ms", Long(0)).topic("min.compaction.lag.ms")
        .default("0"):
        "How long after its timestamp a record is left alone by compaction.";
    MAX_LAG("log.cleaner.max.compaction.lag.ms", Long(1)).topic("max.compaction.lag.ms")
        .default(UNLIMITED):
        "How long a record waits for compaction before its segment is rolled and compacted.";
    DIRTY_RATIO("log.cleaner.min.cleanable.ratio", Ratio).topic("min.cleanable.dirty.ratio")
        .default("0.5"):
        "The share of a log that must be new for it to be compacted again.";
    COMPRESSION("compression.type",
        Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]))
        .topic("compression.type").default("producer"):
        "The codec of stored batches. Any but `producer` recompresses those that arrive in another.";
    GZIP_LEVEL("compression.gzip.level", Int(-1, 9)).topic("compression.gzip.level").default("-1"):
        "The level at which batches are recompressed to gzip.";
    ZSTD_LEVEL("compression.zstd.level", Int(-131_072, 22)).topic("compression.zstd.level")
        .default("3"):
        "The level at which batches are recompressed to zstd.";
    REMOTE_STORAGE("remote.storage.enable", Bool).topic_only().default("false")
        .default_only("tiered storage is not supported"):
        "Whether old segments move to remote storage.";
    TOPIC_DECOMPRESSED("max.decompressed.message.bytes", int(1)).topic_only()
        .default("2147483639")
        .default_only("the broker's message.max.decompressed.bytes limits every topic"):
        "A topic's own limit on decompressed size. The broker's limit always applies.";

    LEADER_THROTTLE("leader.replication.throttled.replicas", Replicas).topic_only().default(""):
        "The replicas that `leader.replication.throttled.rate` limits when they lead.";
    FOLLOWER_THROTTLE("follower.replication.throttled.replicas", Replicas).topic_only()
        .default(""):
        "The replicas that `follower.replication.throttled.rate` limits when they follow.";

    INDEX_BYTES("log.index.size.max.bytes", int(4)).topic("segment.index.bytes")
        .default("10485760").no_effect():
        "No effect: an index grows with its segment.";
    JITTER("log.roll.jitter.ms", Long(0)).or(&[name("log.roll.jitter.hours", HOUR_MS)])
        .topic("segment.jitter.ms").default("0").no_effect():
        "No effect: segments roll without jitter.";
    PREALLOCATE("log.preallocate", Bool).topic("preallocate").default("false").no_effect():
        "No effect: segments grow as they are written.";
    DELETE_DELAY("log.segment.delete.delay.ms", Long(0)).topic("file.delete.delay.ms")
        .default("60000").no_effect():
        "No effect: readers keep a deleted segment open.";
    LZ4_LEVEL("compression.lz4.level", Int(1, 17)).topic("compression.lz4.level")
        .default("9").no_effect():
        "No effect: lz4 has one level here.";
    LOCAL_BYTES("log.local.retention.bytes", Long(-2)).topic("local.retention.bytes")
        .default("-2").no_effect():
        "No effect without tiered storage.";
    LOCAL_MS("log.local.retention.ms", Long(-2)).topic("local.retention.ms")
        .default("-2").no_effect():
        "No effect without tiered storage.";
    COPY_LAG_BYTES("log.remote.copy.lag.bytes", Long(-1)).topic("remote.copy.lag.bytes")
        .default("-1").no_effect():
        "No effect without tiered storage.";
    COPY_LAG_MS("log.remote.copy.lag.ms", Long(-1)).topic("remote.copy.lag.ms")
        .default("0").no_effect():
        "No effect without tiered storage.";
    COPY_DISABLE("remote.log.copy.disable", Bool).topic_only().default("false").no_effect():
        "No effect without tiered storage.";
    REMOTE_DELETE("remote.log.delete.on.disable", Bool).topic_only().default("false").no_effect():
        "No effect without tiered storage.";
    DEAD_LETTERS("errors.deadletterqueue.group.enable", Bool).topic_only()
        .default("false").no_effect():
        "No effect without share groups.";
}

pub(super) fn by_broker_key(key: &str) -> Option<(&'static Setting, Name)> {
    ALL.iter()
        .find_map(|&setting| Some((setting, setting.names().find(|name| name.key == key)?)))
}

pub(super) fn by_topic_key(key: &str) -> Option<(&'static Setting, Name)> {
    ALL.iter().find_map(|&setting| {
        Some((
            setting,
            name(setting.topic.filter(|&topic| topic == key)?, 1),
        ))
    })
}
