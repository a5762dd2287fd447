//! A small blocking Redis client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::wait::PATIENCE;

/// A RESP2 reply that is not an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A status, a number's digits or a value.
    Value(Vec<u8>),
    /// No value.
    Nil,
    /// An error's text.
    Error(String),
}

impl<T: AsRef<[u8]>> From<T> for Answer {
    fn from(value: T) -> Self {
        Self::Value(value.as_ref().to_vec())
    }
}

/// One connection to a Redis port.
#[derive(Debug)]
pub struct Redis(BufReader<TcpStream>);

impl Redis {
    /// Connects to `address`.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends one command and reads its reply.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<Answer> {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words.iter().map(AsRef::as_ref) {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        self.0.get_mut().write_all(&request)?;

        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(match line.split_at(1) {
            ("+" | ":", text) => text.into(),
            ("-", text) => Answer::Error(text.into()),
            ("$", "-1") => Answer::Nil,
            ("$", length) => {
                let mut value = vec![0; length.parse().unwrap()];
                self.0.read_exact(&mut value)?;
                self.0.read_exact(&mut [0; 2])?;
                Answer::Value(value)
            }
            _ => panic!("unexpected reply {line:?}"),
        })
    }
}
