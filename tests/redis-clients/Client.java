import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.SetArgs;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import javax.cache.Cache;
import javax.cache.configuration.MutableCacheEntryListenerConfiguration;
import javax.cache.configuration.MutableConfiguration;
import javax.cache.event.CacheEntryCreatedListener;
import org.redisson.Redisson;
import org.redisson.api.RateType;
import org.redisson.api.RedissonClient;
import org.redisson.api.options.LocalCachedMapOptions;
import org.redisson.config.Config;
import org.redisson.jcache.JCachingProvider;
import org.redisson.jcache.configuration.RedissonConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.listener.ChannelTopic;
import org.springframework.data.redis.listener.RedisMessageListenerContainer;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.session.Session;
import org.springframework.session.SessionRepository;
import org.springframework.session.data.redis.RedisIndexedSessionRepository;
import org.springframework.session.data.redis.RedisSessionRepository;
import org.springframework.session.data.redis.config.ConfigureNotifyKeyspaceEventsAction;
import org.springframework.session.events.AbstractSessionEvent;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.params.SetParams;

/** Jedis, Lettuce, Redisson, Spring's cache and Spring Session, driven by scripts/redis-clients.sh. */
public final class Client {
  private static final String HOST = "127.0.0.1";

  private static final class Missed extends RuntimeException {
    private static final long serialVersionUID = 1;

    Missed(String what) {
      super(what);
    }
  }

  private Client() {}

  public static void main(String[] args) throws IOException {
    boolean cluster = args[1].equals("cluster");
    int port = Integer.parseInt(args[2]);
    Consumer<String> use =
        switch (args[0]) {
          case "jedis" -> jedis(cluster, port);
          case "lettuce" -> lettuce(args[1], port);
          case "redisson" -> bucketAndMap(redisson(cluster, port));
          case "redisson-lock" -> lock(redisson(cluster, port), redisson(cluster, port + 1));
          case "redisson-map-cache" -> mapCache(redisson(cluster, port), redisson(cluster, port + 1));
          case "redisson-rate-limiter" -> limiter(redisson(cluster, port), redisson(cluster, port + 1));
          case "redisson-local-map" -> localMap(redisson(cluster, port), redisson(cluster, port + 1));
          case "redisson-jcache" -> jcache(redisson(cluster, port), redisson(cluster, port + 1));
          case "spring-session-indexed" -> indexedSessions(port);
          case "spring-session" -> springSession(port);
          default -> spring(cluster, port);
        };
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String key; (key = input.readLine()) != null; ) {
      try {
        use.accept(key);
        System.out.println("ok");
      } catch (RuntimeException | AssertionError error) {
        String verdict =
            error instanceof AssertionError ? "wrong " : error instanceof Missed ? "missed " : "failed ";
        System.out.println(verdict + error.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  private static void same(Object got, Object expected) {
    if (!Objects.equals(got, expected)) {
      throw new AssertionError(got + " is not " + expected);
    }
  }

  private static void await(String what, BooleanSupplier hasCome) {
    for (long start = System.nanoTime(); !hasCome.getAsBoolean(); ) {
      if (System.nanoTime() - start > SECONDS.toNanos(10)) {
        throw new Missed(what);
      }
      LockSupport.parkNanos(MILLISECONDS.toNanos(10));
    }
  }

  private static Consumer<String> jedis(boolean cluster, int port) {
    var address = new HostAndPort(HOST, port);
    UnifiedJedis redis = cluster ? RedisClusterClient.create(address) : RedisClient.create(address);
    return key -> {
      redis.set(key, "1", SetParams.setParams().ex(600));
      same(redis.get(key), "1");
      redis.hset(key + "h", "f", "v");
      same(redis.hgetAll(key + "h"), Map.of("f", "v"));
      same(redis.eval("return redis.call('GET', KEYS[1])", 1, key), "1");
    };
  }

  private static Consumer<String> lettuce(String mode, int port) {
    String sentinels = "redis-sentinel://%s:%d,%1$s:%d,%1$s:%d#mymaster";
    String uri =
        mode.equals("sentinel")
            ? sentinels.formatted(HOST, port + 2, port + 1, port)
            : "redis://" + HOST + ":" + port;
    RedisClusterCommands<String, String> redis =
        mode.equals("cluster")
            ? io.lettuce.core.cluster.RedisClusterClient.create(uri).connect().sync()
            : io.lettuce.core.RedisClient.create(uri).connect().sync();
    if (mode.equals("sentinel")) {
      same(redis.info().contains("tcp_port:" + (port + 2)), true);
    }
    return key -> {
      redis.set(key, "1", SetArgs.Builder.ex(600));
      same(redis.mget(key, key + "none").get(0).getValue(), "1");
      redis.hset(key + "h", "f", "v");
      same(redis.hgetall(key + "h"), Map.of("f", "v"));
    };
  }

  private static RedissonClient redisson(boolean cluster, int port) {
    var config = new Config();
    String uri = "redis://" + HOST + ":" + port;
    if (cluster) {
      config.useClusterServers().addNodeAddress(uri);
    } else {
      config.useSingleServer().setAddress(uri);
    }
    return Redisson.create(config);
  }

  private static Consumer<String> bucketAndMap(RedissonClient redis) {
    return key -> {
      var bucket = redis.<String>getBucket(key);
      bucket.set("a", Duration.ofMinutes(10));
      bucket.compareAndSet("a", "b");
      same(bucket.get(), "b");
      var map = redis.<String, Integer>getMap(key + "h");
      map.put("f", 1);
      same(map.putIfAbsent("f", 2), 1);
      map.replace("f", 1, 3);
      map.fastPut("g", 4);
      map.remove("g");
      same(map.readAllMap(), Map.of("f", 3));
      same(List.copyOf(map.keySet()), List.of("f"));
    };
  }

  private static Consumer<String> lock(RedissonClient here, RedissonClient there) {
    return key -> {
      var held = here.getLock(key);
      var wanted = there.getLock(key);
      held.lock();
      same(wanted.tryLock(), false);
      var waiter = wanted.lockAsync(1).toCompletableFuture();
      LockSupport.parkNanos(MILLISECONDS.toNanos(200));
      same(waiter.isDone() && waiter.join() == null, false);
      held.unlock();
      // Without the message it would sleep for the rest of the 30 s lease.
      await("the unlock", waiter::isDone);
      waiter.join();
      same(held.tryLock(), false);
      wanted.unlockAsync(1).toCompletableFuture().join();
    };
  }

  private static Consumer<String> mapCache(RedissonClient here, RedissonClient there) {
    return key -> {
      var written = here.<String, String>getMapCache(key);
      var read = there.<String, String>getMapCache(key);
      written.put("lasting", "a", 600, SECONDS);
      written.put("brief", "b", 200, MILLISECONDS);
      same(read.putIfAbsent("lasting", "c"), "a");
      await("the expiry", () -> read.get("brief") == null);
      same(read.readAllMap(), Map.of("lasting", "a"));
    };
  }

  private static Consumer<String> limiter(RedissonClient here, RedissonClient there) {
    return key -> {
      here.getRateLimiter(key).trySetRate(RateType.OVERALL, 3, Duration.ofMinutes(10));
      var tries =
          List.of(here, there, here, there, here, there).stream()
              .map(redis -> redis.getRateLimiter(key).tryAcquireAsync().toCompletableFuture())
              .toList();
      same(tries.stream().filter(one -> one.join()).count(), 3L);
    };
  }

  private static Consumer<String> localMap(RedissonClient here, RedissonClient there) {
    var written = here.getLocalCachedMap(LocalCachedMapOptions.<String, String>name("local"));
    var read = there.getLocalCachedMap(LocalCachedMapOptions.<String, String>name("local"));
    return key -> {
      written.put(key, "old");
      await("a local copy", () -> "old".equals(read.get(key)) && read.cachedKeySet().contains(key));
      written.put(key, "new");
      await("the invalidation", () -> "new".equals(read.get(key)));
    };
  }

  private static Cache<String, String> jcache(RedissonClient redis) {
    var config = RedissonConfiguration.fromInstance(redis, new MutableConfiguration<String, String>());
    return new JCachingProvider().getCacheManager().createCache("jcache", config);
  }

  private static Consumer<String> jcache(RedissonClient here, RedissonClient there) {
    var written = jcache(here);
    var read = jcache(there);
    Set<String> created = ConcurrentHashMap.newKeySet();
    CacheEntryCreatedListener<String, String> listener =
        events -> events.forEach(event -> created.add(event.getKey()));
    read.registerCacheEntryListener(
        new MutableCacheEntryListenerConfiguration<>(() -> listener, null, false, false));
    return key -> {
      written.put(key, "a");
      same(read.putIfAbsent(key, "b"), false);
      same(read.replace(key, "a", "c"), true);
      same(written.getAndRemove(key), "c");
      same(read.get(key), null);
      await("the creation", () -> created.contains(key));
    };
  }

  private static Consumer<String> spring(boolean cluster, int port) {
    var factory =
        cluster
            ? new LettuceConnectionFactory(new RedisClusterConfiguration(List.of(HOST + ":" + port)))
            : new LettuceConnectionFactory(HOST, port);
    factory.start();
    var cache = Objects.requireNonNull(RedisCacheManager.create(factory).getCache("spring"));
    return key -> {
      same(cache.get(key, () -> "loaded"), "loaded");
      cache.putIfAbsent(key + "b", "first");
      cache.putIfAbsent(key + "b", "second");
      same(cache.get(key + "b", String.class), "first");
      cache.invalidate();
      same(cache.get(key + "b"), null);
    };
  }

  /** The template that @EnableRedisHttpSession makes. */
  private static RedisTemplate<String, Object> sessionTemplate(int port) {
    var factory = new LettuceConnectionFactory(HOST, port);
    factory.start();
    var template = new RedisTemplate<String, Object>();
    template.setKeySerializer(RedisSerializer.string());
    template.setHashKeySerializer(RedisSerializer.string());
    template.setConnectionFactory(factory);
    template.afterPropertiesSet();
    return template;
  }

  private static Consumer<String> springSession(int port) {
    var sessions = new RedisSessionRepository(sessionTemplate(port));
    return user -> logIn(sessions, user);
  }

  /** Wired as by @EnableRedisIndexedHttpSession, which would need a servlet container. */
  private static Consumer<String> indexedSessions(int port) {
    var here = new RedisIndexedSessionRepository(sessionTemplate(port));
    var template = sessionTemplate(port + 1);
    var there = new RedisIndexedSessionRepository(template);
    Set<String> events = ConcurrentHashMap.newKeySet();
    there.setApplicationEventPublisher(
        event ->
            events.add(event.getClass().getSimpleName() + ((AbstractSessionEvent) event).getSessionId()));
    var factory = template.getRequiredConnectionFactory();
    new ConfigureNotifyKeyspaceEventsAction().configure(factory.getConnection());
    var container = new RedisMessageListenerContainer();
    container.setConnectionFactory(factory);
    container.addMessageListener(there, new ChannelTopic(there.getSessionDeletedChannel()));
    container.addMessageListener(there, new ChannelTopic(there.getSessionExpiredChannel()));
    container.afterPropertiesSet();
    container.start();
    return user -> {
      var deleted = here.createSession();
      var expired = here.createSession();
      for (var session : List.of(deleted, expired)) {
        session.setAttribute(RedisIndexedSessionRepository.PRINCIPAL_NAME_INDEX_NAME, user);
        here.save(session);
      }
      same(there.findByPrincipalName(user).keySet(), Set.of(deleted.getId(), expired.getId()));
      here.deleteById(deleted.getId());
      expired.setMaxInactiveInterval(Duration.ofSeconds(1));
      here.save(expired);
      await("the deletion", () -> events.contains("SessionDeletedEvent" + deleted.getId()));
      await("the expiry", () -> events.contains("SessionExpiredEvent" + expired.getId()));
      same(there.findByPrincipalName(user), Map.of());
    };
  }

  /** A login gives the session a new id, which renames its key into another slot. */
  private static <S extends Session> void logIn(SessionRepository<S> sessions, String user) {
    S session = sessions.createSession();
    session.setAttribute("page", "/account");
    sessions.save(session);
    String anonymous = session.getId();
    String id = session.changeSessionId();
    session.setAttribute("user", user);
    sessions.save(session);
    S found = sessions.findById(id);
    same(found != null, true);
    same(found.getAttribute("page"), "/account");
    same(found.getAttribute("user"), user);
    same(sessions.findById(anonymous), null);
  }
}
