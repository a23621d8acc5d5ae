package main

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
)

type saramaClient struct {
	brokers []string
	name    string
	admin   sarama.ClusterAdmin
}

func openSarama(brokers []string, name string) (client, error) {
	admin, err := sarama.NewClusterAdmin(brokers, sarama.NewConfig())
	return saramaClient{brokers, name, admin}, err
}

func (s saramaClient) create() error {
	return s.admin.CreateTopic(s.name, &sarama.TopicDetail{
		NumPartitions:     partitions,
		ReplicationFactor: replicas,
		ConfigEntries:     map[string]*string{retentionKey: new(retention)},
	}, false)
}

func (s saramaClient) describe() (words []string, _ error) {
	topics, err := s.admin.DescribeTopics([]string{s.name})
	if err != nil {
		return nil, err
	}
	for _, partition := range topics[0].Partitions {
		words = append(words, pair(partition.ID, len(partition.Replicas)))
	}
	settings, err := s.admin.DescribeConfig(sarama.ConfigResource{
		Type: sarama.TopicResource, Name: s.name, ConfigNames: []string{retentionKey},
	})
	for _, setting := range settings {
		words = append(words, pair(setting.Name, setting.Value))
	}
	return words, err
}

func (s saramaClient) alter() error {
	settings := map[string]*string{retentionKey: new(longerRetention)}
	return errors.Join(
		s.admin.AlterConfig(sarama.TopicResource, s.name, settings, false),
		s.admin.CreatePartitions(s.name, morePartitions, nil, false),
	)
}

func (s saramaClient) produce(records []record) error {
	producer, err := sarama.NewSyncProducer(s.brokers, nil)
	if err != nil {
		return err
	}
	var all []*sarama.ProducerMessage
	for _, r := range records {
		all = append(all, &sarama.ProducerMessage{
			Topic:   s.name,
			Key:     sarama.ByteEncoder(r.key),
			Value:   sarama.ByteEncoder(r.value),
			Headers: []sarama.RecordHeader{{Key: []byte(headerKey), Value: r.header}},
		})
	}
	return errors.Join(producer.SendMessages(all), producer.Close())
}

// A saramaMember passes on the records of all its partitions.
type saramaMember chan<- string

func (saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m saramaMember) ConsumeClaim(
	session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim,
) error {
	for r := range claim.Messages() {
		session.MarkMessage(r, "")
		h := r.Headers[0]
		select {
		case m <- show(int(r.Partition), r.Offset, r.Key, r.Value, string(h.Key), h.Value):
		case <-session.Context().Done():
		}
	}
	return nil
}

func (s saramaClient) consume(count int) (words []string, _ error) {
	settings := sarama.NewConfig()
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(s.brokers, s.name, settings)
	if err != nil {
		return nil, err
	}
	session, stop := context.WithCancel(ctx)
	defer stop()
	read, ended := make(chan string), make(chan error)
	go func() { ended <- group.Consume(session, []string{s.name}, saramaMember(read)) }()
	for {
		select {
		case word := <-read:
			if words = append(words, word); len(words) == count {
				// The end of a session commits what was marked.
				stop()
			}
		case err := <-ended:
			return words, errors.Join(err, group.Close())
		}
	}
}

func (s saramaClient) offsets() (words []string, _ error) {
	reply, err := s.admin.ListConsumerGroupOffsets(s.name, nil)
	if err != nil {
		return nil, err
	}
	for partition := range int32(partitions) {
		if block := reply.GetBlock(s.name, partition); block != nil {
			words = append(words, pair(partition, block.Offset))
		}
	}
	return words, nil
}

func (s saramaClient) list() (words []string, _ error) {
	topics, topicsErr := s.admin.ListTopics()
	for name := range topics {
		words = append(words, pair("topic", name))
	}
	groups, groupsErr := s.admin.ListConsumerGroups()
	for name := range groups {
		words = append(words, pair("group", name))
	}
	return words, errors.Join(topicsErr, groupsErr)
}

func (s saramaClient) delete() error {
	return errors.Join(s.admin.DeleteConsumerGroup(s.name), s.admin.DeleteTopic(s.name))
}
