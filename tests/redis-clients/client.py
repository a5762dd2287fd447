"""redis-py, Django's cache, Flask-Limiter and redis_exporter, driven by scripts/redis-clients.sh."""

import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from traceback import extract_tb
from urllib.request import urlopen

from django.conf import settings
from django.core.cache import cache
from flask import Flask, request
from flask_limiter import Limiter
from redis import Redis, RedisCluster, RedisError, Sentinel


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


def limited_app(mode: str, port: int) -> Flask:
    app = Flask(__name__)
    app.testing = True  # raises errors, rather than answering 500
    uri = f"{'redis+cluster' if mode == 'cluster' else 'redis'}://127.0.0.1:{port}"
    limiter = Limiter(lambda: request.path, app=app, storage_uri=uri, strategy="moving-window")
    app.get("/<user>")(limiter.limit("5/hour")(lambda user: user))
    return app


def use_limiter(apps: list[Flask], key: str) -> None:
    with ThreadPoolExecutor(12) as pool:
        codes = pool.map(lambda app: app.test_client().get(f"/{key}").status_code, apps * 6)
        assert sorted(codes) == [200] * 5 + [429] * 7


def scrape(exporter: str, port: int) -> Counter[str]:
    """Adds up the figures of the three nodes."""
    figures: Counter[str] = Counter()
    for node in range(port, port + 3):
        with urlopen(f"http://{exporter}/scrape?target=127.0.0.1:{node}") as page:
            for name, value in re.findall(r"^redis_(.+) (\S+)$", page.read().decode(), re.MULTILINE):
                figures[name] += int(float(value))
    assert figures["up"] == 3
    assert [name for name in figures if "scrape_error" in name and 'err=""' not in name] == []
    return figures


def use_exporter(port: int, key: str) -> None:
    redis, address = Redis("127.0.0.1", port), f"127.0.0.1:{port + 10}"
    command = ["./redis_exporter", "-redis.addr=", f"-web.listen-address={address}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as exporter:
        try:
            redis.flushall()
            time.sleep(2)
            before = scrape(address, port)
            for n in range(100):
                redis.set(f"{key}:{n}", bytes(100_000), ex=600 if n < 40 else None)
            for n in range(130):
                redis.get(f"{key}:{n}")
            grown = scrape(address, port) - before
        finally:
            exporter.terminate()
        log = exporter.communicate()[1]
    print(log, grown, file=sys.stderr)
    assert "level=error" not in log
    assert (grown['db_keys{db="db0"}'], grown['db_keys_expiring{db="db0"}']) == (100, 40)
    assert (grown["keyspace_hits_total"], grown["keyspace_misses_total"]) == (100, 30)
    assert (grown['commands_total{cmd="set"}'], grown['commands_total{cmd="get"}']) == (100, 130)
    assert 230 <= grown["commands_processed_total"] < 300  # the exporter's own count too
    assert 19e6 < grown["memory_used_bytes"] < 25e6  # two copies of each value


def connect(name: str, mode: str, port: int) -> Callable[[str], None]:
    if mode == "sentinel":
        sentinel = Sentinel([("127.0.0.1", port + n) for n in (2, 1, 0)])
        redis = sentinel.master_for("mymaster")
        assert redis.info()["tcp_port"] == port + 2
        return partial(use, redis)
    if name == "flask-limiter":
        return partial(use_limiter, [limited_app(mode, port), limited_app(mode, port + 1)])
    if name == "redis_exporter":
        return partial(use_exporter, port)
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
