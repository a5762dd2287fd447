//! A service with a remote [`Client`], in a process of its own so that it can be killed, frozen
//! and measured. It keeps no record: it makes the typed calls that the soak asks for.
//!
//! Requests and replies have the Redis port's form. A word in capitals means what it does there.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use covey::{Blocking, Cache, Claim, Client, Config, Error, Event, Loaded, Once, Outcome, Rate};
use covey_tests::processes::{Frame, Redis, Site};
use futures_util::{TryStreamExt, future};
use serde::{Deserialize, Serialize};

use crate::MEMORY;

/// The allocator of `covey serve`. glibc's keeps what each short-lived client has freed, in every one
/// of its arenas, and a leak could grow in that room unseen.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As much as a node has for near copies.
const NEAR_MEMORY: u64 = MEMORY / 8;
const CONFIG_VARIABLE: &str = "SOAK_CLIENT";
/// Longer than any call, even of a frozen client.
const REMEMBER: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Consent {
    user: String,
    scopes: Vec<u32>,
}

/// Runs this very test program as a client.
pub(crate) fn command(site: &Site, config: &Path) -> Command {
    let mut command = site.command(env::current_exe().unwrap().to_str().unwrap());
    command.args(["--ignored", "--nocapture"]).env(CONFIG_VARIABLE, config);
    command
}

/// Never returns in a process that [`command`] started.
pub(crate) fn serve_if_asked() {
    let Some(path) = env::var_os(CONFIG_VARIABLE) else { return };
    let mut config = Config::load(path).unwrap();
    config.node.memory = NEAR_MEMORY;
    let listener = TcpListener::bind(config.redis.listen.unwrap()).unwrap();
    let client = Client::connect(config.clone()).wait().unwrap();
    loop {
        let (stream, _) = listener.accept().unwrap();
        let (client, config) = (client.clone(), config.clone());
        thread::spawn(move || converse(stream, &client, &config));
    }
}

fn converse(stream: TcpStream, client: &Client, config: &Config) -> io::Result<()> {
    let mut soak = Redis::over(stream)?;
    while let Frame::List(_, words) = soak.receive()? {
        let words = Vec::from_iter(words.iter().map(Frame::to_string));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let reply = match call(client, config, &words).wait() {
            Ok(reply) => format!("+{reply}\r\n"),
            Err(Error::OutcomeUnknown) => "-UNCERTAIN\r\n".into(),
            Err(error) => format!("-{error:?}\r\n").replacen('(', " (", 1),
        };
        soak.send(reply.as_bytes())?;
    }
    Ok(())
}

async fn call(client: &Client, config: &Config, words: &[&str]) -> Result<String, Error> {
    match *words {
        ["AUTH", _] => Ok(ok(())),
        ["status"] => Ok(serde_json::to_string(&client.status()).unwrap()),
        // Some of so many keys belong to each node.
        ["reach"] => client.cache("shelf").attach::<u8, ()>()?.get_many(0..=255).await.map(ok),
        // Another client comes, keeps a near copy, and goes.
        ["visit", entry] => {
            let visitor = Client::connect(config.clone()).await?;
            let (name, key) = entry.split_once(':').unwrap();
            let cache: Cache<String, String> = visitor.cache(name).open().await?;
            cache.get(key).await?;
            let value = cache.get(key).await?;
            visitor.shutdown().await.map(|()| or_nil(value))
        }
        ["lock", name] => {
            let lock = client.lock(name).await?;
            let token = lock.token();
            lock.release().await.map(|()| token.to_string())
        }
        [verb, entry, ref arguments @ ..] => {
            let (name, key) = entry.split_once(':').unwrap();
            call_cache(client, verb, name, key, arguments).await
        }
        _ => panic!("no such request: {words:?}"),
    }
}

async fn call_cache(
    client: &Client,
    verb: &str,
    name: &str,
    key: &str,
    arguments: &[&str],
) -> Result<String, Error> {
    let cache = || client.cache(name);
    let texts: Cache<String, String> = cache().attach()?;
    let flag = |is_so| u8::from(is_so).to_string();
    Ok(match (verb, arguments) {
        ("GET", []) => or_nil(texts.get(key).await?),
        ("SET", &[value]) => ok(texts.put(key, value).await?),
        ("SET", &[value, "NX"]) => flag(texts.put_if_absent(key, value).await?),
        ("SET", &[new, "IFEQ", old]) => flag(texts.compare_and_set(key, old, new).await?),
        ("SET", &[value, "PX", ttl]) => {
            ok(texts.put_with_ttl(key, value, Duration::from_millis(ttl.parse().unwrap())).await?)
        }
        ("DEL", []) => flag(texts.remove(key).await?),
        ("INCR", []) => cache().attach::<String, i64>()?.incr(key, 1).await?.to_string(),
        ("take", []) => or_nil(texts.take(key).await?),
        ("update", []) => {
            let numbers: Cache<String, i64> = cache().attach()?;
            numbers.update(key, |old| Some(old.unwrap_or(0) + 1)).await?.unwrap().to_string()
        }
        ("get_shared", []) => or_nil(texts.get_shared(key).await?.map(|it| it.to_string())),
        // The same as `update`, and it writes a key of another partition too.
        ("transact", []) => {
            let numbers: Cache<String, i64> = cache().attach()?;
            let shadows: Cache<String, i64> = client.cache("scratch").attach()?;
            let increment = client.transaction(async |tx| {
                let new = tx.get(&numbers, key).await?.unwrap_or(0) + 1;
                tx.put(&numbers, key, &new)?;
                tx.put(&shadows, key, &new).map(|()| new)
            });
            increment.await?.to_string()
        }
        ("limit", []) => {
            let limiter = texts.limiter(Rate::per_minute(1).burst(1))?;
            flag(limiter.check(key).await?.allowed) + &flag(limiter.check(key).await?.allowed)
        }
        // Loads an entry with a tag, and removes it by that.
        ("revoke", []) => {
            let load = async || Ok::<_, Error>(Loaded::new("loaded".to_string()).tags([key]));
            texts.get_or_load_with(key, load).await?;
            texts.invalidate_tag(key).await?;
            or_nil(texts.get(key).await?)
        }
        ("consent", []) => {
            let consents: Cache<(String, u32), Consent> = cache().attach()?;
            let (key, consent) =
                ((key.into(), 7), Consent { user: key.into(), scopes: vec![1, 2] });
            consents.put(&key, &consent).await?;
            (consents.take(&key).await? == Some(consent)).to_string()
        }
        ("claim", []) => {
            let ids: Cache<String, ()> = cache().open().await?;
            match ids.claim(key, Duration::ZERO, REMEMBER).await? {
                Claim::CannotTell => return Err(Error::OutcomeUnknown),
                claim => flag(claim == Claim::First),
            }
        }
        ("once", &[result]) => {
            let work: Cache<String, Once<String>> = cache().open().await?;
            match work.once(key, "", REMEMBER, || slowly(result)).await? {
                Outcome::Ran(result) | Outcome::Shared(result) => result,
                other => format!("{other:?}"),
            }
        }
        // One of the two loads, and the other waits for it.
        ("load", &[value]) => {
            let load = || texts.get_or_load(key, async || Ok::<_, Error>(slowly(value).await));
            future::try_join(load(), load()).await?.1
        }
        // If the listener is told neither of the write nor of a gap, this hangs.
        ("hear", []) => {
            let mut events = texts.events();
            texts.put(key, "").await?;
            loop {
                match events.next().await.ok_or(Error::Stopped)? {
                    Event::Written(written) if written == key => break ok(()),
                    Event::Skipped => break ok(()),
                    _ => {}
                }
            }
        }
        ("put_many", pairs) => {
            ok(texts.put_many(pairs.chunks(2).map(|pair| (pair[0], pair[1]))).await?)
        }
        ("get_many", keys) => {
            let values = texts.get_many(keys.iter().copied()).await?;
            Vec::from_iter(values.into_iter().map(or_nil)).join(" ")
        }
        ("remove_many", keys) => texts.remove_many(keys.iter().copied()).await?.to_string(),
        ("len", []) => texts.len().await?.to_string(),
        ("clear", []) => texts.clear().await?.to_string(),
        ("scan", []) => {
            let entries = texts.scan("*").map_ok(|(key, value)| format!("{key}={value}"));
            let mut entries: Vec<_> = entries.try_collect().await?;
            entries.sort();
            entries.join(" ")
        }
        _ => panic!("no such request: {verb} {arguments:?}"),
    })
}

/// Work that lasts long enough for a rival or a fault to meet it.
async fn slowly(result: &str) -> String {
    thread::sleep(Duration::from_millis(100));
    result.into()
}

fn ok<T>(_: T) -> String {
    "OK".into()
}

fn or_nil(value: Option<String>) -> String {
    value.unwrap_or("nil".into())
}
