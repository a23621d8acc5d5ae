// Command clients drives one Go client library for clients.py, which describes the commands.
//
// usage: clients franz-go|sarama|kafka-go BOOTSTRAP NAME
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

const (
	partitions      = 3
	morePartitions  = 4
	replicas        = 3
	retentionKey    = "retention.ms"
	retention       = "3600000"
	longerRetention = "7200000"
	headerKey       = "n"
)

// A client acts on one topic and one group, which have the same name.
type client interface {
	create() error
	describe() ([]string, error)
	alter() error
	produce(records []record) error
	consume(count int) ([]string, error)
	offsets() ([]string, error)
	list() ([]string, error)
	delete() error
}

type record struct{ key, value, header []byte }

func numbered(from, to int) (records []record) {
	for n := from; n < to; n++ {
		text := strconv.Itoa(n)
		records = append(records, record{[]byte("k" + text), []byte("v" + text), []byte(text)})
	}
	return records
}

func show(partition int, offset int64, key, value []byte, name string, header []byte) string {
	return fmt.Sprintf("%d:%d:%s:%s:%s=%s", partition, offset, key, value, name, header)
}

func pair(key, value any) string {
	return fmt.Sprintf("%v:%v", key, value)
}

func obey(c client, line string) ([]string, error) {
	var command string
	var first, second int
	// Most commands have no numbers, which Sscan calls an error.
	_, _ = fmt.Sscan(line, &command, &first, &second)
	switch command {
	case "create":
		return nil, c.create()
	case "describe":
		return c.describe()
	case "alter":
		return nil, c.alter()
	case "produce":
		return nil, c.produce(numbered(first, second))
	case "consume":
		return c.consume(first)
	case "offsets":
		return c.offsets()
	case "list":
		return c.list()
	case "delete":
		return nil, c.delete()
	}
	return nil, fmt.Errorf("unknown command %q", line)
}

func main() {
	libraries := map[string]func(brokers []string, name string) (client, error){
		"franz-go": openFranz, "sarama": openSarama, "kafka-go": openKafkaGo,
	}
	if len(os.Args) != 4 || libraries[os.Args[1]] == nil {
		log.Fatal("usage: clients franz-go|sarama|kafka-go BOOTSTRAP NAME")
	}
	c, err := libraries[os.Args[1]](strings.Split(os.Args[2], ","), os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if words, err := obey(c, lines.Text()); err != nil {
			fmt.Printf("error %q\n", err)
		} else {
			fmt.Println("ok", strings.Join(words, " "))
		}
	}
}
