//! Reads a running Redis, Valkey or Covey through its Redis port. It sends no command that writes.

mod changes;
mod collections;
mod reader;
mod rests;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use covey::raw::DATABASES;
use redis::{
    Connection, ConnectionAddr, ConnectionInfo, FromRedisValue, InfoDict, IntoConnectionInfo,
    RedisError, cmd,
};

use self::changes::Changes;
use self::reader::Reader;
use super::batches::Batches;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// How long a follower rests when nothing has changed.
const REST: Duration = Duration::from_millis(5);

type Reply = redis::Value;

/// One server, or each primary of a Redis Cluster.
pub(super) struct Server {
    primaries: Vec<Primary>,
    /// The database that the URL names.
    only: Option<i64>,
    /// How an error begins.
    context: String,
}

struct Primary {
    server: ConnectionInfo,
    databases: Vec<Database>,
}

struct Database {
    number: i64,
    keys: u64,
    /// Whether some hash has fields with lifetimes of their own.
    has_expiring_fields: bool,
}

impl Server {
    pub(super) fn connect(url: &str, password: Option<String>) -> anyhow::Result<Self> {
        // No error may quote the URL, which can hold a password.
        let mut server = url.into_connection_info().map_err(|_| {
            anyhow!("the source is not like redis://:PASSWORD@HOST:PORT; in a password, write `/`, `?` and `#` as %2F, %3F and %23")
        })?;
        let settings = server.redis_settings().clone();
        let names_a_database = redis::parse_redis_url(url).is_some_and(|url| url.path().len() > 1);
        let only = names_a_database.then_some(settings.db());
        if let (None, Some(password)) = (settings.password(), password) {
            server = server.set_redis_settings(settings.set_password(password));
        }
        let context = format!("cannot read {}", server.addr());
        let primary = |server| Ok(Primary { databases: databases(&server, only)?, server });
        let primaries = primaries(&server).and_then(|all| all.into_iter().map(primary).collect());
        Ok(Self { primaries: primaries.map_err(plainly).context(context.clone())?, only, context })
    }

    pub(super) fn entries(&self) -> u64 {
        self.primaries.iter().flat_map(|it| &it.databases).map(|database| database.keys).sum()
    }

    /// Reads every key. To `follow` is then to read each again as it changes, until `to` is stopped.
    pub(super) fn read(self, follow: bool, to: &mut Batches) -> anyhow::Result<()> {
        self.copy(follow, to).map_err(plainly).context(self.context)
    }

    fn copy(&self, follow: bool, to: &mut Batches) -> anyhow::Result<()> {
        let mut sources = Vec::new();
        for Primary { server, databases } in &self.primaries {
            let mut readers = Vec::new();
            for database in databases {
                let Some(target) = covey::raw::Database::new(database.number) else {
                    let reason = format!("their databases are beyond Covey's {DATABASES}");
                    to.skipped.count(&reason, database.keys);
                    continue;
                };
                readers.push(Reader::new(open(server, database.number)?, database, target));
            }
            // † Before any key is read, so that no change is missed.
            sources.push((readers, follow.then(|| Changes::of(server)).transpose()?));
        }
        for (readers, changes) in &mut sources {
            for reader in readers {
                reader.scan(to, || changes.iter_mut().try_for_each(Changes::collect))?;
            }
        }
        if !follow {
            return Ok(());
        }
        sources.iter_mut().flat_map(|(readers, _)| readers).for_each(Reader::follow);
        to.end_first_round()?;
        loop {
            let (is_last_round, mut has_changed) = (to.is_stopped(), false);
            for (readers, changes) in &mut sources {
                let keys: Vec<Bytes> = changes.as_mut().map_or(Ok(Vec::new()), Changes::take)?;
                for reader in readers {
                    has_changed |= reader.read_again(&keys, is_last_round, to)?;
                }
            }
            match (has_changed, is_last_round) {
                (_, true) => return self.ensure_no_new_database(),
                (true, _) => to.send()?,
                (false, _) => std::thread::sleep(REST),
            }
        }
    }

    fn ensure_no_new_database(&self) -> anyhow::Result<()> {
        for Primary { server, databases: followed } in &self.primaries {
            for Database { number, .. } in databases(server, self.only)? {
                let is_followed = followed.iter().any(|it| it.number == number);
                ensure!(
                    is_followed,
                    "its database {number} was empty at the start, and is not copied"
                );
            }
        }
        Ok(())
    }
}

/// The library's errors repeat their causes, and call a timeout "temporarily unavailable".
fn plainly(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<RedisError>() {
        Some(error) if error.is_timeout() => anyhow!("it does not answer"),
        Some(error) => anyhow!("{error}"),
        None => error,
    }
}

fn open(server: &ConnectionInfo, database: i64) -> anyhow::Result<Connection> {
    let settings = server.redis_settings().clone().set_db(database);
    let client = redis::Client::open(server.clone().set_redis_settings(settings))?;
    let connection = client.get_connection_with_timeout(CONNECT_WITHIN)?;
    connection.set_read_timeout(Some(ANSWER_WITHIN))?;
    Ok(connection)
}

/// The server itself, unless it is a node of a Redis Cluster. Any node of Covey has every key.
fn primaries(server: &ConnectionInfo) -> anyhow::Result<Vec<ConnectionInfo>> {
    let mut connection = open(server, 0)?;
    let info: InfoDict = cmd("INFO").query(&mut connection)?;
    if info.get("cluster_enabled") != Some(1) {
        return Ok(vec![server.clone()]);
    }
    let runs: Vec<Vec<Reply>> = cmd("CLUSTER").arg("SLOTS").query(&mut connection)?;
    let primary = |run: Vec<Reply>| match run.get(2).and_then(Reply::as_sequence) {
        Some([host, port, ..]) => Ok((parse::<String>(host.clone())?, parse::<u16>(port.clone())?)),
        _ => Err(anyhow!("`CLUSTER SLOTS` names no primary")),
    };
    let at = |(name, number): (String, u16)| {
        let mut address = server.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            // A node that is alone does not know its own address.
            (*host, *port) = (if name.is_empty() { host.clone() } else { name }, number);
        }
        server.clone().set_addr(address)
    };
    Ok(runs
        .into_iter()
        .map(primary)
        .collect::<anyhow::Result<BTreeSet<_>>>()?
        .into_iter()
        .map(at)
        .collect())
}

/// Those that have keys, and the first that is wanted. Covey 0.1.0 lists none, and has only one.
fn databases(server: &ConnectionInfo, only: Option<i64>) -> anyhow::Result<Vec<Database>> {
    let mut connection = open(server, 0)?;
    let info: InfoDict = cmd("INFO").query(&mut connection)?;
    let listed = info.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok());
    // A node of Covey lists only the databases of which it owns a key.
    let unlisted = 0..if info.contains_key(&"covey_version") { DATABASES.into() } else { 1 };
    let mut all = Vec::new();
    for number in BTreeSet::from_iter(listed.chain(unlisted).chain(only)) {
        let is_wanted = only.is_none_or(|only| only == number);
        if is_wanted && (number == 0 || cmd("SELECT").arg(number).exec(&mut connection).is_ok()) {
            let figures: String = info.get(&format!("db{number}")).unwrap_or_default();
            let mut figures = figures.split(',').filter_map(|figure| figure.split_once('='));
            let has_expiring_fields = figures.any(|(name, count)| {
                matches!(name, "keys_with_volatile_items" | "subexpiry") && count != "0"
            });
            let keys = cmd("DBSIZE").query(&mut connection)?;
            all.extend((keys > 0 || all.is_empty()).then_some(Database {
                number,
                keys,
                has_expiring_fields,
            }));
        }
    }
    Ok(all)
}

/// The library's own error would quote the reply, which may be a value.
fn parse<T: FromRedisValue>(reply: Reply) -> anyhow::Result<T> {
    T::from_redis_value(reply.extract_error()?)
        .map_err(|_| anyhow!("a reply has an unexpected form"))
}
