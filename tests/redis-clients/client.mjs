// node-redis, ioredis, rate-limiter-flexible and keyv, driven by scripts/redis-clients.sh.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import KeyvRedis from "@keyv/redis";
import { Cluster, Redis } from "ioredis";
import Keyv from "keyv";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { createClient, createCluster } from "redis";

const [name, mode, port] = process.argv.slice(2);
const url = `redis://127.0.0.1:${port}`;

/** @typedef {(key: string) => Promise<void>} Use */

/** @returns {Promise<Use>} */
async function nodeRedis() {
  const redis =
    mode === "cluster" ? createCluster({ rootNodes: [{ url }] }) : createClient({ url });
  redis.on("error", console.error);
  await redis.connect();
  return async (key) => {
    await redis.set(key, "1", { expiration: { type: "EX", value: 600 } });
    assert.equal(await redis.get(key), "1");
    await redis.hSet(`${key}h`, "f", "v");
    assert.deepEqual({ ...(await redis.hGetAll(`${key}h`)) }, { f: "v" });
  };
}

const connectIoredis = () => (mode === "cluster" ? new Cluster([url]) : new Redis(url));

/** @returns {Use} */
function ioredis() {
  const redis = connectIoredis();
  return async (key) => {
    const replies = await redis.multi().set(key, "1", "EX", 600).incr(key).exec();
    assert.deepEqual(replies?.flat(), [null, "OK", null, 2]);
    await redis.hset(`${key}h`, "f", "v");
    assert.deepEqual({ ...(await redis.hgetall(`${key}h`)) }, { f: "v" });
  };
}

/** @returns {Use} */
function rateLimiter() {
  const limiter = new RateLimiterRedis({ storeClient: connectIoredis(), points: 3, duration: 600 });
  return async (key) => {
    const tries = await Promise.allSettled([1, 2, 3, 4, 5].map(() => limiter.consume(key)));
    for (const one of tries) {
      if (one.status === "rejected" && one.reason instanceof Error) throw one.reason;
    }
    assert.equal(tries.filter((one) => one.status === "fulfilled").length, 3);
    assert.equal((await limiter.get(key))?.consumedPoints, 5);
  };
}

/** @returns {Use} */
function keyv() {
  const store = new Keyv(new KeyvRedis(url));
  // It reports an error only as an event, and the call goes on as if nothing had happened.
  /** @type {unknown[]} */
  const errors = [];
  store.on("error", (error) => errors.push(error));
  /** @type {(got: unknown, expected: unknown) => void} */
  const same = (got, expected) => {
    if (errors.length > 0) throw errors.splice(0)[0];
    assert.deepEqual(got, expected);
  };
  return async (key) => {
    // It cannot read back a key that starts with its own name.
    const keys = Array.from({ length: 10 }, (_, n) => `${n}:${key}`);
    const each = (/** @type {unknown} */ value) => keys.map(() => value);
    await store.setMany(keys.map((key) => ({ key, value: key, ttl: 600_000 })));
    same(await store.getMany(keys), keys);
    same(await store.hasMany(keys), each(true));
    same(await store.deleteMany(keys), true);
    same(await store.getMany(keys), each(undefined));
  };
}

/** @type {Record<string, () => Use | Promise<Use>>} */
const clients = { "node-redis": nodeRedis, ioredis, "rate-limiter-flexible": rateLimiter, keyv };
const use = await clients[name]();
for await (const key of createInterface(process.stdin)) {
  await use(key).then(
    () => console.log("ok"),
    (error) =>
      console.log(
        error instanceof assert.AssertionError ? "wrong" : "failed",
        JSON.stringify(String(error)),
      ),
  );
}
process.exit();
