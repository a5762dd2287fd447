// node-redis, ioredis, rate-limiter-flexible, keyv and socket.io, driven by scripts/redis-clients.sh.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import KeyvRedis from "@keyv/redis";
import { createAdapter } from "@socket.io/redis-adapter";
import { Cluster, Redis } from "ioredis";
import Keyv from "keyv";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { createClient, createCluster } from "redis";
import { createClient as createClient4 } from "redis4";
import { Server } from "socket.io";
import { io } from "socket.io-client";

const [name, mode, port] = process.argv.slice(2);
const url = `redis://127.0.0.1:${port}`;

/** @typedef {(key: string) => Promise<void>} Use */

class Missed extends Error {}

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

/** Version 4 keeps the cursor in a double, so a scan with larger cursors would not end. */
async function nodeRedis4Scan() {
  const redis = await createClient4({ url }).connect();
  return async (/** @type {string} */ key) => {
    const keys = Array.from({ length: 50_000 }, (_, n) => `${key}:${n}`);
    await Promise.all(keys.map((key) => redis.set(key, "1")));
    const unseen = new Set(keys);
    for await (const found of redis.scanIterator()) unseen.delete(found);
    await redis.flushAll();
    assert.equal(unseen.size, 0);
  };
}

function connectIoredis() {
  if (mode !== "sentinel") return mode === "cluster" ? new Cluster([url]) : new Redis(url);
  const sentinels = [2, 1, 0].map((n) => ({ host: "127.0.0.1", port: Number(port) + n }));
  return new Redis({ sentinels, name: "mymaster" });
}

/** @returns {Promise<Use>} */
async function ioredis() {
  const redis = connectIoredis();
  if (mode === "sentinel") assert.match(await redis.info(), RegExp(`port:${Number(port) + 2}`));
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

/** @param {number} node */
async function socketServer(node) {
  const connect = () =>
    createClient({ url: `redis://127.0.0.1:${Number(port) + node}` })
      .on("error", console.error)
      .connect();
  const http = createServer().listen(0, "127.0.0.1");
  await once(http, "listening");
  const server = new Server(http, { adapter: createAdapter(await connect(), await connect()) });
  return { server, address: /** @type {import("node:net").AddressInfo} */ (http.address()) };
}

/** @returns {Promise<Use>} */
async function socketIo() {
  const [here, there] = [await socketServer(0), await socketServer(1)];
  const browser = io(`http://127.0.0.1:${there.address.port}`);
  browser.on("news", (news, acknowledge) => acknowledge(news));
  await once(there.server, "connection");
  return async (key) => {
    // It asks how many servers subscribe, and waits for the answers of that many.
    const echoes = await here.server.timeout(5000).emitWithAck("news", key).catch(String);
    if (String(echoes) !== key) throw new Missed(String(echoes));
  };
}

/** @type {Record<string, () => Use | Promise<Use>>} */
const clients = {
  "node-redis": nodeRedis,
  "node-redis-4-scan": nodeRedis4Scan,
  ioredis,
  "rate-limiter-flexible": rateLimiter,
  keyv,
  "socket.io": socketIo,
};
const use = await clients[name]();
for await (const key of createInterface(process.stdin)) {
  await use(key).then(
    () => console.log("ok"),
    (error) =>
      console.log(
        error instanceof assert.AssertionError ? "wrong" : error instanceof Missed ? "missed" : "failed",
        JSON.stringify(String(error)),
      ),
  );
}
process.exit();
