package main

import (
	"errors"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct {
	brokers []string
	name    string
	admin   *kafka.Client
}

func openKafkaGo(brokers []string, name string) (client, error) {
	return kafkaGo{brokers, name, &kafka.Client{Addr: kafka.TCP(brokers...)}}, nil
}

func (k kafkaGo) create() error {
	reply, err := k.admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic:             k.name,
		NumPartitions:     partitions,
		ReplicationFactor: replicas,
		ConfigEntries:     []kafka.ConfigEntry{{ConfigName: retentionKey, ConfigValue: retention}},
	}}})
	if err != nil {
		return err
	}
	return reply.Errors[k.name]
}

func (k kafkaGo) describe() (words []string, _ error) {
	metadata, err := k.admin.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{k.name}})
	if err != nil {
		return nil, err
	}
	for _, partition := range metadata.Topics[0].Partitions {
		words = append(words, pair(partition.ID, len(partition.Replicas)))
	}
	reply, err := k.admin.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{{
			ResourceType: kafka.ResourceTypeTopic,
			ResourceName: k.name,
			ConfigNames:  []string{retentionKey},
		}},
	})
	if err != nil {
		return nil, err
	}
	for _, setting := range reply.Resources[0].ConfigEntries {
		words = append(words, pair(setting.ConfigName, setting.ConfigValue))
	}
	return words, reply.Resources[0].Error
}

func (k kafkaGo) alter() error {
	altered, err := k.admin.IncrementalAlterConfigs(ctx, &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic,
			ResourceName: k.name,
			Configs: []kafka.IncrementalAlterConfigsRequestConfig{
				{Name: retentionKey, Value: longerRetention},
			},
		}},
	})
	if err != nil {
		return err
	}
	grown, err := k.admin.CreatePartitions(ctx, &kafka.CreatePartitionsRequest{
		Topics: []kafka.TopicPartitionsConfig{{Name: k.name, Count: morePartitions}},
	})
	if err != nil {
		return err
	}
	return errors.Join(altered.Resources[0].Error, grown.Errors[k.name])
}

func (k kafkaGo) produce(records []record) error {
	writer := kafka.Writer{Addr: k.admin.Addr, Topic: k.name}
	var all []kafka.Message
	for _, r := range records {
		headers := []kafka.Header{{Key: headerKey, Value: r.header}}
		all = append(all, kafka.Message{Key: r.key, Value: r.value, Headers: headers})
	}
	return errors.Join(writer.WriteMessages(ctx, all...), writer.Close())
}

func (k kafkaGo) consume(count int) (words []string, _ error) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: k.brokers, GroupID: k.name, Topic: k.name})
	defer reader.Close()
	var read []kafka.Message
	for len(read) < count {
		r, err := reader.FetchMessage(ctx)
		if err != nil {
			return nil, err
		}
		// The library passes on transactions' markers, which have no header, as if they were records.
		if len(r.Headers) == 0 {
			continue
		}
		h := r.Headers[0]
		words = append(words, show(r.Partition, r.Offset, r.Key, r.Value, h.Key, h.Value))
		read = append(read, r)
	}
	return words, reader.CommitMessages(ctx, read...)
}

func (k kafkaGo) offsets() (words []string, _ error) {
	reply, err := k.admin.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: k.name})
	if err != nil {
		return nil, err
	}
	for _, partition := range reply.Topics[k.name] {
		words = append(words, pair(partition.Partition, partition.CommittedOffset))
	}
	return words, reply.Error
}

func (k kafkaGo) list() (words []string, _ error) {
	metadata, err := k.admin.Metadata(ctx, &kafka.MetadataRequest{})
	if err != nil {
		return nil, err
	}
	for _, topic := range metadata.Topics {
		words = append(words, pair("topic", topic.Name))
	}
	groups, err := k.admin.ListGroups(ctx, &kafka.ListGroupsRequest{})
	if err != nil {
		return nil, err
	}
	for _, group := range groups.Groups {
		words = append(words, pair("group", group.GroupID))
	}
	return words, groups.Error
}

func (k kafkaGo) delete() error {
	groups, err := k.admin.DeleteGroups(ctx, &kafka.DeleteGroupsRequest{GroupIDs: []string{k.name}})
	if err != nil {
		return err
	}
	topics, err := k.admin.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{k.name}})
	if err != nil {
		return err
	}
	return errors.Join(groups.Errors[k.name], topics.Errors[k.name])
}
