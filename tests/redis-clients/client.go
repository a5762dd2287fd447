// go-redis, driven by scripts/redis-clients.sh.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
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

func main() {
	client := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs:         []string{"127.0.0.1:" + os.Args[3]},
		IsClusterMode: os.Args[2] == "cluster",
	})
	for keys := bufio.NewScanner(os.Stdin); keys.Scan(); {
		fmt.Println(use(context.Background(), client, keys.Text()))
	}
}
