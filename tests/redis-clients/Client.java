import io.lettuce.core.SetArgs;
import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import org.redisson.Redisson;
import org.redisson.config.Config;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.session.Session;
import org.springframework.session.SessionRepository;
import org.springframework.session.data.redis.RedisSessionRepository;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.params.SetParams;

/** Jedis, Lettuce, Redisson, Spring's cache and Spring Session, driven by scripts/redis-clients.sh. */
public final class Client {
  private static final String HOST = "127.0.0.1";

  private Client() {}

  public static void main(String[] args) throws IOException {
    boolean cluster = args[1].equals("cluster");
    int port = Integer.parseInt(args[2]);
    Consumer<String> use =
        switch (args[0]) {
          case "jedis" -> jedis(cluster, port);
          case "lettuce" -> lettuce(cluster, port);
          case "redisson" -> redisson(cluster, port);
          case "spring-session" -> springSession(port);
          default -> spring(cluster, port);
        };
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String key; (key = input.readLine()) != null; ) {
      try {
        use.accept(key);
        System.out.println("ok");
      } catch (RuntimeException | AssertionError error) {
        String verdict = error instanceof AssertionError ? "wrong " : "failed ";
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

  private static Consumer<String> lettuce(boolean cluster, int port) {
    String uri = "redis://" + HOST + ":" + port;
    RedisClusterCommands<String, String> redis =
        cluster
            ? io.lettuce.core.cluster.RedisClusterClient.create(uri).connect().sync()
            : io.lettuce.core.RedisClient.create(uri).connect().sync();
    return key -> {
      redis.set(key, "1", SetArgs.Builder.ex(600));
      same(redis.mget(key, key + "none").get(0).getValue(), "1");
      redis.hset(key + "h", "f", "v");
      same(redis.hgetall(key + "h"), Map.of("f", "v"));
    };
  }

  private static Consumer<String> redisson(boolean cluster, int port) {
    var config = new Config();
    String uri = "redis://" + HOST + ":" + port;
    if (cluster) {
      config.useClusterServers().addNodeAddress(uri);
    } else {
      config.useSingleServer().setAddress(uri);
    }
    var redis = Redisson.create(config);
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

  private static Consumer<String> springSession(int port) {
    var factory = new LettuceConnectionFactory(HOST, port);
    factory.start();
    // The template that @EnableRedisHttpSession makes.
    var template = new RedisTemplate<String, Object>();
    template.setKeySerializer(RedisSerializer.string());
    template.setHashKeySerializer(RedisSerializer.string());
    template.setConnectionFactory(factory);
    template.afterPropertiesSet();
    var sessions = new RedisSessionRepository(template);
    return user -> logIn(sessions, user);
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
