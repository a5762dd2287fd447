// go-redis and valkey-go, driven by scripts/redis-clients.sh.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/valkey-io/valkey-go"
)

func use(ctx context.Context, client redis.UniversalClient, key string) string {
	var count *redis.IntCmd
	_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.Set(ctx, key, 1, 10*time.Minute)
		count = tx.Incr(ctx, key)
		return nil
	})
	if err == nil {
		err = client.HSet(ctx, key+"h", "f", "v").Err()
	}
	var fields map[string]string
	if err == nil {
		fields, err = client.HGetAll(ctx, key+"h").Result()
	}
	switch {
	case err != nil:
		return fmt.Sprintf("failed %q", err)
	case count.Val() != 2 || fields["f"] != "v":
		return fmt.Sprint("wrong ", count, fields)
	}
	return "ok"
}

// A second read comes from the client's own cache, until another client writes the key.
func useCache(ctx context.Context, reader valkey.Client, writer *redis.Client, key string) string {
	read := func() valkey.ValkeyResult {
		return reader.DoCache(ctx, reader.B().Get().Key(key).Cache(), 10*time.Minute)
	}
	for _, value := range []string{"old", "new"} {
		if err := writer.Set(ctx, key, value, 10*time.Minute).Err(); err != nil {
			return fmt.Sprintf("failed %q", err)
		}
		for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
			got, err := read().ToString()
			if err != nil {
				return fmt.Sprintf("failed %q", err)
			} else if got == value {
				break
			} else if time.Since(start) > 10*time.Second {
				return "wrong: the copy is still " + got
			}
		}
		if !read().IsCacheHit() {
			return "missed the cache"
		}
	}
	return "ok"
}

func connect(ctx context.Context, name, mode string, port int) func(key string) string {
	addresses := []string{fmt.Sprint("127.0.0.1:", port)}
	if name == "go-redis" {
		options := redis.UniversalOptions{Addrs: addresses, IsClusterMode: mode == "cluster"}
		client := redis.NewUniversalClient(&options)
		return func(key string) string { return use(ctx, client, key) }
	}
	// Left to itself, it picks cluster mode.
	options := valkey.ClientOption{InitAddress: addresses, ForceSingleClient: mode != "cluster"}
	reader, err := valkey.NewClient(options)
	if err != nil || string(reader.Mode()) != mode {
		panic(fmt.Sprint("not connected in mode ", mode, ": ", err))
	}
	writer := redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", port+1)})
	return func(key string) string { return useCache(ctx, reader, writer, key) }
}

func main() {
	port, err := strconv.Atoi(os.Args[3])
	if err != nil {
		panic(err)
	}
	useKey := connect(context.Background(), os.Args[1], os.Args[2], port)
	for keys := bufio.NewScanner(os.Stdin); keys.Scan(); {
		fmt.Println(useKey(keys.Text()))
	}
}
