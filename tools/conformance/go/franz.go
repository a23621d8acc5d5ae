package main

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct {
	seeds  kgo.Opt
	name   string
	client *kgo.Client
	admin  *kadm.Client
}

var ctx = context.Background()

func openFranz(brokers []string, name string) (client, error) {
	seeds := kgo.SeedBrokers(brokers...)
	c, err := kgo.NewClient(seeds)
	return franz{seeds, name, c, kadm.NewClient(c)}, err
}

func (f franz) create() error {
	settings := map[string]*string{retentionKey: new(retention)}
	_, err := f.admin.CreateTopic(ctx, partitions, replicas, settings, f.name)
	return err
}

func (f franz) describe() (words []string, _ error) {
	topics, err := f.admin.ListTopics(ctx, f.name)
	if err = errors.Join(err, topics.Error()); err != nil {
		return nil, err
	}
	for _, partition := range topics[f.name].Partitions {
		words = append(words, pair(partition.Partition, len(partition.Replicas)))
	}
	resources, err := f.admin.DescribeTopicConfigs(ctx, f.name)
	for _, resource := range resources {
		err = errors.Join(err, resource.Err)
		for _, setting := range resource.Configs {
			if setting.Key == retentionKey {
				words = append(words, pair(setting.Key, setting.MaybeValue()))
			}
		}
	}
	return words, err
}

func (f franz) alter() error {
	change := []kadm.AlterConfig{{Name: retentionKey, Value: new(longerRetention)}}
	altered, err := f.admin.AlterTopicConfigs(ctx, change, f.name)
	if err != nil {
		return err
	}
	grown, err := f.admin.UpdatePartitions(ctx, morePartitions, f.name)
	return errors.Join(altered[0].Err, err, grown.Error())
}

func (f franz) produce(records []record) error {
	var all []*kgo.Record
	for _, r := range records {
		headers := []kgo.RecordHeader{{Key: headerKey, Value: r.header}}
		all = append(all, &kgo.Record{Topic: f.name, Key: r.key, Value: r.value, Headers: headers})
	}
	return f.client.ProduceSync(ctx, all...).FirstErr()
}

func (f franz) consume(count int) (words []string, _ error) {
	member, err := kgo.NewClient(f.seeds, kgo.ConsumerGroup(f.name), kgo.ConsumeTopics(f.name))
	if err != nil {
		return nil, err
	}
	defer member.Close()
	for len(words) < count {
		fetches := member.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, r := range fetches.Records() {
			h := r.Headers[0]
			words = append(words, show(int(r.Partition), r.Offset, r.Key, r.Value, h.Key, h.Value))
		}
	}
	return words, member.CommitUncommittedOffsets(ctx)
}

func (f franz) offsets() (words []string, _ error) {
	offsets, err := f.admin.FetchOffsets(ctx, f.name)
	for partition, offset := range offsets[f.name] {
		words = append(words, pair(partition, offset.At))
	}
	return words, errors.Join(err, offsets.Error())
}

func (f franz) list() (words []string, _ error) {
	topics, topicsErr := f.admin.ListTopics(ctx)
	for _, name := range topics.Names() {
		words = append(words, pair("topic", name))
	}
	groups, groupsErr := f.admin.ListGroups(ctx)
	for _, name := range groups.Groups() {
		words = append(words, pair("group", name))
	}
	return words, errors.Join(topicsErr, groupsErr)
}

func (f franz) delete() error {
	_, groupErr := f.admin.DeleteGroup(ctx, f.name)
	_, topicErr := f.admin.DeleteTopic(ctx, f.name)
	return errors.Join(groupErr, topicErr)
}
