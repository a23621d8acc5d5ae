// The Java client's parts in transactions.py, which starts each of them as a process.
//
// An order moves money between two accounts. A processor reads orders, and in one transaction
// writes each one's two legs to the ledger and commits its offset. A leg names the attempt that
// wrote it, and is marked as doomed if that attempt will never commit.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.InvalidTxnStateException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.errors.TransactionAbortableException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Transfers {
    static final String ORDERS = "orders", LEDGER = "ledger", DOOMED = "doomed";
    static final int PARTITIONS = 6, ACCOUNTS = 17, BACKLOG = 60;
    static final Duration POLL = Duration.ofMillis(20);
    /** What a rebalance, a failover or a transaction's timeout may cause. */
    static final List<Class<?>> SETBACKS = List.of(
            CommitFailedException.class, RetriableException.class, ProducerFencedException.class,
            InvalidProducerEpochException.class, InvalidTxnStateException.class,
            TransactionAbortableException.class);

    static final BlockingQueue<String> commands = new LinkedBlockingQueue<>();
    static String bootstrap;

    public static void main(String[] args) {
        bootstrap = args[1];
        new Thread(() -> {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(commands::add);
            // The pipe closes when the script ends, however that happens.
            Runtime.getRuntime().halt(0);
        }).start();
        try {
            switch (args[0]) {
                case "audit" -> new Auditor().run();
                case "process" -> process(args[2]);
                case "hold" -> hold(args[2]);
                default -> throw new IllegalArgumentException(args[0]);
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static Map<String, Object> settings(String... pairs) {
        var all = new HashMap<String, Object>(Map.of("bootstrap.servers", bootstrap));
        for (String pair : pairs) {
            all.put(pair.split("=")[0], pair.split("=")[1]);
        }
        return all;
    }

    static KafkaProducer<String, String> producer(String... pairs) {
        return new KafkaProducer<>(settings(pairs), new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(String... pairs) {
        var all = settings(pairs);
        all.putAll(settings("auto.offset.reset=earliest", "enable.auto.commit=false"));
        return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
    }

    static void require(boolean condition, String otherwise) {
        if (!condition) {
            throw new AssertionError(otherwise);
        }
    }

    /** Commits one record, and leaves a transaction open on the next. */
    static void hold(String id) {
        var producer = producer("transactional.id=" + id, "transaction.timeout.ms=600000");
        producer.initTransactions();
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(id, 0, null, "committed"));
        producer.commitTransaction();
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(id, 0, null, "open"));
        producer.flush();
        System.out.println("open");
    }

    /** Aborts every fourth attempt. Any command has it stop with a transaction open. */
    static void process(String id) throws InterruptedException {
        var consumer = consumer("group.id=transfers", "isolation.level=read_committed",
                "max.poll.records=5", "session.timeout.ms=3000", "heartbeat.interval.ms=200");
        consumer.subscribe(List.of(ORDERS));
        KafkaProducer<String, String> producer = null;
        for (int attempts = 1; ; attempts++) {
            try {
                if (producer == null) {
                    producer = producer("transactional.id=" + id, "transaction.timeout.ms=8000");
                    producer.initTransactions();
                    rewind(consumer);
                }
                ConsumerRecords<String, String> orders;
                do {
                    orders = consumer.poll(POLL);
                } while (orders.isEmpty());
                boolean hangs = !commands.isEmpty(), isDoomed = hangs || attempts % 4 == 0;
                producer.beginTransaction();
                writeLegs(producer, orders, isDoomed ? DOOMED : UUID.randomUUID().toString());
                producer.sendOffsetsToTransaction(orders.nextOffsets(), consumer.groupMetadata());
                if (!isDoomed) {
                    producer.commitTransaction();
                    continue;
                }
                producer.flush();
                if (hangs) {
                    System.out.println("open");
                    Thread.sleep(Long.MAX_VALUE);
                }
                producer.abortTransaction();
                rewind(consumer);
            } catch (KafkaException error) {
                Throwable cause = rootCause(error);
                if (SETBACKS.stream().noneMatch(kind -> kind.isInstance(cause))) {
                    throw error;
                }
                System.err.println(id + " starts again after " + cause);
                producer.close(Duration.ZERO);
                producer = null;
            }
        }
    }

    static Throwable rootCause(Throwable error) {
        return error.getCause() == null ? error : rootCause(error.getCause());
    }

    static void writeLegs(
            Producer<String, String> producer, ConsumerRecords<String, String> orders, String attempt) {
        for (var order : orders) {
            int[] fields = Arrays.stream(order.value().split(" ")).mapToInt(Integer::parseInt).toArray();
            for (int[] leg : new int[][] {{fields[1], -fields[3]}, {fields[2], fields[3]}}) {
                String value = fields[0] + " " + leg[0] + " " + leg[1] + " " + attempt;
                producer.send(new ProducerRecord<>(LEDGER, leg[0] % PARTITIONS, null, value));
            }
        }
    }

    static void rewind(Consumer<String, String> consumer) {
        var committed = consumer.committed(consumer.assignment());
        for (var partition : consumer.assignment()) {
            var next = committed.get(partition);
            consumer.seek(partition, next == null ? 0 : next.offset());
        }
    }

    /** Keeps a backlog of orders, checks the ledger as it grows, and answers each command. */
    static class Auditor {
        final List<TopicPartition> ledger =
                IntStream.range(0, PARTITIONS).mapToObj(p -> new TopicPartition(LEDGER, p)).toList();
        final Admin admin = Admin.create(settings());
        final Producer<String, String> feeder = producer();
        final Consumer<String, String> reader = consumer("isolation.level=read_committed");
        final long[] expected = new long[ACCOUNTS], balances = new long[ACCOUNTS];
        /** By order, the attempt of its debit and of its credit. */
        final Map<Integer, String> debits = new HashMap<>(), credits = new HashMap<>();
        int placed, settled;

        void run() throws Exception {
            var topics = List.of(ORDERS, LEDGER).stream().map(t -> new NewTopic(t, PARTITIONS, (short) 3));
            admin.createTopics(topics.toList()).all().get();
            reader.assign(ledger);
            System.out.println("ready");
            while (true) {
                feed();
                read();
                String command = commands.poll();
                if (command != null) {
                    System.out.println(answer(command.split(" ")));
                }
            }
        }

        Object answer(String[] command) throws Exception {
            return switch (command[0]) {
                case "progress" -> progress();
                case "finish" -> finish();
                case "coordinator" -> admin.describeTransactions(List.of(command[1]))
                        .description(command[1]).get().coordinatorId();
                case "group-coordinator" -> admin.describeConsumerGroups(List.of("transfers"))
                        .all().get().get("transfers").coordinator().id();
                case "leader" -> admin.describeTopics(List.of(LEDGER))
                        .allTopicNames().get().get(LEDGER).partitions().get(0).leader().id();
                default -> throw new IllegalArgumentException(command[0]);
            };
        }

        void feed() {
            for (; placed < settled + BACKLOG; placed++) {
                int from = placed % ACCOUNTS, to = (from + 1 + placed % 5) % ACCOUNTS;
                int amount = 1 + placed % 97;
                expected[from] -= amount;
                expected[to] += amount;
                String order = placed + " " + from + " " + to + " " + amount;
                feeder.send(new ProducerRecord<>(ORDERS, placed % PARTITIONS, null, order));
            }
        }

        void read() {
            for (var leg : reader.poll(POLL)) {
                String[] fields = leg.value().split(" ");
                int order = Integer.parseInt(fields[0]), amount = Integer.parseInt(fields[2]);
                require(!fields[3].equals(DOOMED), "read an aborted or open transaction: " + leg);
                require((amount < 0 ? debits : credits).put(order, fields[3]) == null, "read twice: " + leg);
                String other = (amount < 0 ? credits : debits).get(order);
                require(other == null || other.equals(fields[3]), "read part of a transaction: " + leg);
                settled += other == null ? 0 : 1;
                balances[Integer.parseInt(fields[1])] += amount;
            }
        }

        /** Waits for orders of every partition that haven't been placed yet. */
        int progress() {
            int first = placed;
            while (!IntStream.range(first, first + PARTITIONS).allMatch(credits::containsKey)) {
                feed();
                read();
            }
            return settled;
        }

        String finish() {
            while (settled < placed) {
                read();
            }
            var dirty = consumer("isolation.level=read_uncommitted");
            dirty.assign(ledger);
            var ends = dirty.endOffsets(ledger);
            int doomed = 0;
            for (var partition : ledger) {
                while (reader.position(partition) < ends.get(partition)) {
                    read();
                }
                while (dirty.position(partition) < ends.get(partition)) {
                    for (var leg : dirty.poll(POLL)) {
                        doomed += leg.value().endsWith(DOOMED) ? 1 : 0;
                    }
                }
            }
            require(doomed > 0, "the ledger holds nothing that a reader had to skip");
            require(Arrays.equals(expected, balances), "wrong balances: " + Arrays.toString(balances));
            return settled + " transfers are exact, and " + doomed + " aborted legs stayed unseen";
        }
    }
}
