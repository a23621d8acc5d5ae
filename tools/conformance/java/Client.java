// Drives the Java client for clients.py, which describes the commands.
//
// usage: Client BOOTSTRAP NAME

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Client {
    static final String RETENTION = "retention.ms";

    final Map<String, Object> settings;
    final String name;
    final ConfigResource topic;
    final Admin admin;
    final List<String> answer = new ArrayList<>();

    Client(String bootstrap, String name) {
        this.settings = Map.of("bootstrap.servers", bootstrap);
        this.name = name;
        this.topic = new ConfigResource(ConfigResource.Type.TOPIC, name);
        this.admin = Admin.create(settings);
    }

    public static void main(String[] args) throws IOException {
        var client = new Client(args[0], args[1]);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; client.answer.clear()) {
            try {
                client.obey(line.split(" "));
                System.out.println("ok " + String.join(" ", client.answer));
            } catch (Exception failure) {
                System.out.println("error " + failure.toString().replace('\n', ' '));
            }
        }
        client.admin.close();
    }

    void obey(String[] words) throws Exception {
        switch (words[0]) {
            case "create" -> create();
            case "describe" -> describe();
            case "alter" -> alter();
            case "produce" -> produce(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
            case "consume" -> consume(Integer.parseInt(words[1]));
            case "offsets" -> offsets();
            case "list" -> list();
            case "delete" -> delete();
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    void create() throws Exception {
        var created = new NewTopic(name, 3, (short) 3).configs(Map.of(RETENTION, "3600000"));
        admin.createTopics(List.of(created)).all().get();
    }

    void describe() throws Exception {
        var described = admin.describeTopics(List.of(name)).allTopicNames().get().get(name);
        described.partitions().forEach(p -> answer.add(p.partition() + ":" + p.replicas().size()));
        var config = admin.describeConfigs(List.of(topic)).all().get().get(topic);
        answer.add(RETENTION + ":" + config.get(RETENTION).value());
    }

    void alter() throws Exception {
        var set = new AlterConfigOp(new ConfigEntry(RETENTION, "7200000"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(topic, List.of(set))).all().get();
        admin.createPartitions(Map.of(name, NewPartitions.increaseTo(4))).all().get();
    }

    void produce(int from, int to) throws Exception {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var sent = new ArrayList<Future<RecordMetadata>>();
            for (int n = from; n < to; n++) {
                var record = new ProducerRecord<>(name, "k" + n, "v" + n);
                record.headers().add("n", Integer.toString(n).getBytes(UTF_8));
                sent.add(producer.send(record));
            }
            for (var each : sent) {
                each.get();
            }
        }
    }

    void consume(int count) {
        var member = new HashMap<>(settings);
        member.putAll(Map.of("group.id", name, "auto.offset.reset", "earliest"));
        var text = new StringDeserializer();
        // Closing commits.
        try (var consumer = new KafkaConsumer<>(member, text, text)) {
            consumer.subscribe(List.of(name));
            while (answer.size() < count) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var header = record.headers().toArray()[0];
                    answer.add("%d:%d:%s:%s:%s=%s".formatted(record.partition(), record.offset(),
                            record.key(), record.value(), header.key(),
                            new String(header.value(), UTF_8)));
                }
            }
        }
    }

    void offsets() throws Exception {
        admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get()
                .forEach((place, at) -> answer.add(place.partition() + ":" + at.offset()));
    }

    void list() throws Exception {
        admin.listTopics().names().get().forEach(each -> answer.add("topic:" + each));
        admin.listConsumerGroups().all().get().forEach(g -> answer.add("group:" + g.groupId()));
    }

    void delete() throws Exception {
        admin.deleteConsumerGroups(List.of(name)).all().get();
        admin.deleteTopics(List.of(name)).all().get();
    }
}
