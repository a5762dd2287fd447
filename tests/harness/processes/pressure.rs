//! Loads that put a node's memory under pressure, and what the kernel says that it takes.

use std::net::SocketAddr;
use std::{fs, io, thread};

use super::redis::{Frame, Redis};

/// A figure of `/proc/PID/status`, such as `VmHWM`, in bytes.
pub fn memory_of(process: u32, figure: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(figure)?.strip_prefix(':'));
    line.unwrap().trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

impl Redis {
    /// Sends encoded commands in pipelines of about 256 KiB, and shows `each` the replies. An error
    /// reply ends it.
    pub fn run_all(
        &mut self,
        commands: impl IntoIterator<Item = Vec<u8>>,
        mut each: impl FnMut(Frame),
    ) -> io::Result<()> {
        let mut commands = commands.into_iter().peekable();
        while commands.peek().is_some() {
            let (mut batch, mut count) = (Vec::new(), 0);
            while let Some(command) = commands.next_if(|_| batch.len() < 256 << 10) {
                batch.extend(command);
                count += 1;
            }
            self.send(&batch)?;
            for _ in 0..count {
                match self.receive()? {
                    error @ Frame::Word('-', _) => return Err(io::Error::other(error.to_string())),
                    reply => each(reply),
                }
            }
        }
        Ok(())
    }

    /// Writes the keys `name:0` and on, with values of `size` bytes.
    pub fn flood(&mut self, name: &str, count: usize, size: usize) -> io::Result<()> {
        let value = "v".repeat(size);
        self.run_all(
            (0..count).map(|nth| Self::encode(&["SET", &format!("{name}:{nth}"), &value])),
            drop,
        )
    }

    /// Writes the fields `0` and on of the hash `key`, with values of `size` bytes.
    pub fn flood_hash(&mut self, key: &str, fields: usize, size: usize) -> io::Result<()> {
        self.run_all(hash_writes(key.into(), fields, size), drop)
    }

    /// How many of the keys `name:0` and on are missing. This is no use of them.
    pub fn count_missing(&mut self, name: &str, count: usize) -> usize {
        let (looks, mut missing) =
            ((0..count).map(|nth| Self::encode(&["EXISTS", &format!("{name}:{nth}")])), 0);
        self.run_all(looks, |reply| missing += usize::from(reply.to_string() == "0")).unwrap();
        missing
    }
}

/// The commands that write a hash, a hundred fields at a time.
pub fn hash_writes(key: String, fields: usize, size: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..fields).step_by(100).map(move |first| {
        let pairs =
            (first..fields.min(first + 100)).flat_map(|nth| [nth.to_string(), "v".repeat(size)]);
        Redis::encode(&Vec::from_iter(["HSET".into(), key.clone()].into_iter().chain(pairs)))
    })
}

/// Many clients at once, each of which connects, sends one pipeline, reads its replies and goes.
#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    /// How many there are at a time.
    pub connections: usize,
    /// How many times each comes back.
    pub visits: usize,
    /// The commands in a pipeline.
    pub pipeline: usize,
    /// The bytes in a value.
    pub size: usize,
    /// Whether they write, or else read.
    pub writes: bool,
}

impl Crowd {
    /// Fails if any call does, or a read gets anything but its value.
    pub fn run(self, address: SocketAddr) -> io::Result<()> {
        let keys = ((4 << 20) / self.size).clamp(2, 1000);
        Redis::connect(address)?.flood("crowd", keys, self.size)?;
        let value = format!("${}\r\n{}\r\n", self.size, "v".repeat(self.size));
        let visit = |client: usize| {
            let mut redis = Redis::connect(address)?;
            for nth in client * self.pipeline..(client + 1) * self.pipeline {
                let key = format!("crowd:{}", if self.writes { nth } else { nth % keys });
                let head = if self.writes { "*3\r\n$3\r\nSET" } else { "*2\r\n$3\r\nGET" };
                redis.send(format!("{head}\r\n${}\r\n{key}\r\n", key.len()).as_bytes())?;
                redis.send(if self.writes { value.as_bytes() } else { b"" })?;
            }
            (0..self.pipeline).try_for_each(|_| match redis.receive()? {
                Frame::Word('+', _) if self.writes => Ok(()),
                Frame::Word('$', value) if value.len() == self.size => Ok(()),
                other => Err(io::Error::other(other.to_string())),
            })
        };
        thread::scope(|scope| {
            let client =
                |client| scope.spawn(move || (0..self.visits).try_for_each(|_| visit(client)));
            let clients = Vec::from_iter((0..self.connections).map(client));
            clients.into_iter().try_for_each(|client| client.join().unwrap())
        })
    }
}
