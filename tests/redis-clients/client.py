"""redis-py, driven by scripts/redis-clients.sh."""

import sys

from redis import Redis, RedisCluster, RedisError


def use(redis: Redis | RedisCluster, key: str) -> None:
    redis.set(key, "1", ex=600)
    assert redis.get(key) == b"1"
    redis.hset(key + "h", "f", "v")
    assert redis.hgetall(key + "h") == {b"f": b"v"}
    assert redis.eval("return redis.call('GET', KEYS[1])", 1, key) == b"1"
    with redis.pipeline(transaction=True) as transaction:
        transaction.set(key, "5")
        transaction.incr(key)
        assert transaction.execute()[1] == 6


def main() -> None:
    _, mode, port = sys.argv[1:]
    redis = (RedisCluster if mode == "cluster" else Redis)("127.0.0.1", int(port))
    for line in sys.stdin:
        try:
            use(redis, line.strip())
            print("ok", flush=True)
        except RedisError as error:
            print("failed", repr(error), flush=True)


main()
