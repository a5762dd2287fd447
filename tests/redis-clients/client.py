"""redis-py and Django's cache, driven by scripts/redis-clients.sh."""

import sys
from collections.abc import Callable
from functools import partial
from traceback import extract_tb

from django.conf import settings
from django.core.cache import cache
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


def use_pipeline(redis: Redis, key: str) -> None:
    """By default a pipeline is a transaction, whatever slots its keys are in."""
    keys = [f"{key}:{n}" for n in range(10)]
    pipeline = redis.pipeline()
    for n, name in enumerate(keys):
        pipeline.set(name, n, ex=600)
        pipeline.incr(name)
    assert pipeline.execute()[1::2] == list(range(1, 11))
    assert redis.mget(keys) == [b"%d" % n for n in range(1, 11)]


def use_django(database_0: Redis, key: str) -> None:
    entries = {f"{key}:{n}": {"number": n} for n in range(10)}
    first, second, *rest = entries
    assert cache.set_many(entries) == []
    assert cache.get_many(entries) == entries
    cache.delete_many([first, second])
    assert list(cache.get_many(entries)) == rest

    # The other database neither shares a key with the cache, nor is cleared with it.
    namesake = cache.make_key(rest[0])
    assert database_0.set(namesake, "kept", nx=True, ex=600)
    cache.clear()
    assert cache.get_many(entries) == {}
    assert database_0.get(namesake) == b"kept"


def connect(name: str, mode: str, port: int) -> Callable[[str], None]:
    if name == "redis-py":
        return partial(use, (RedisCluster if mode == "cluster" else Redis)("127.0.0.1", port))
    if name == "redis-py-pipeline":
        return partial(use_pipeline, Redis("127.0.0.1", port))
    backend = "django.core.cache.backends.redis.RedisCache"
    location = f"redis://127.0.0.1:{port}/1"
    settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": location}})
    return partial(use_django, Redis("127.0.0.1", port))


def main() -> None:
    name, mode, port = sys.argv[1:]
    use_key = connect(name, mode, int(port))
    for line in sys.stdin:
        try:
            use_key(line.strip())
            print("ok", flush=True)
        except RedisError as error:
            print("failed", repr(error), flush=True)
        except AssertionError as error:
            print("wrong", extract_tb(error.__traceback__)[-1].line, flush=True)


main()
