//! A small blocking Redis client.

use std::fmt;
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

/// Any reply of RESP2 or RESP3, with the character that marks its type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frame {
    /// No value.
    Nil(char),
    /// A status, an error, a number or a string.
    Word(char, Vec<u8>),
    /// An array, a set, or a map's keys and values in turn.
    List(char, Vec<Frame>),
}

/// Short and without types, as in `[OK, 1, nil]`.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil(_) => f.write_str("nil"),
            Self::Word(_, text) => f.write_str(&String::from_utf8_lossy(text)),
            Self::List(_, items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
        }
    }
}

/// One connection to a Redis port.
#[derive(Debug)]
pub struct Redis(BufReader<TcpStream>);

impl Redis {
    /// Connects to `address`.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Self::over(stream)
    }

    /// Takes over either end of a connection.
    pub fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends one command and reads its reply.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<Answer> {
        self.send(&Self::encode(words))?;
        Ok(match self.receive()? {
            Frame::Word('-', text) => Answer::Error(String::from_utf8_lossy(&text).into()),
            Frame::Word(_, value) => Answer::Value(value),
            Frame::Nil(_) => Answer::Nil,
            list => panic!("unexpected reply {list}"),
        })
    }

    /// One command, as it is sent.
    pub fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words.iter().map(AsRef::as_ref) {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        request
    }

    /// Sends any bytes.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    /// Whether anything has arrived that is not read yet, the connection's end included.
    pub fn has_input(&mut self) -> bool {
        self.0.get_ref().set_nonblocking(true).unwrap();
        let is_waiting = self.0.fill_buf().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        self.0.get_ref().set_nonblocking(false).unwrap();
        !is_waiting
    }

    /// Reads on until the server closes the connection, and tells how many frames came first.
    pub fn await_close(&mut self) -> usize {
        let mut count = 0;
        loop {
            match self.receive() {
                Ok(_) => count += 1,
                Err(error) => {
                    assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "it stays open");
                    return count;
                }
            }
        }
    }

    /// Drops what arrives, as cheaply as it can, until a read ends with a string of this `text`.
    pub fn skip_past(&mut self, text: &[u8]) -> io::Result<()> {
        loop {
            let read = self.0.fill_buf()?;
            let (len, is_over) = (read.len(), read.trim_ascii_end().ends_with(text));
            self.0.consume(len);
            if is_over || len == 0 {
                return is_over.then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Reads the next reply.
    pub fn receive(&mut self) -> io::Result<Frame> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let (marker, text) = (line.chars().next().unwrap(), &line[1..]);
        let count = || text.parse::<usize>().unwrap();
        Ok(match (marker, text) {
            ('_', _) | ('$' | '*', "-1") => Frame::Nil(marker),
            ('$' | '=', _) => {
                let mut value = vec![0; count()];
                self.0.read_exact(&mut value)?;
                self.0.read_exact(&mut [0; 2])?;
                Frame::Word(marker, value)
            }
            ('*' | '~' | '%' | '>', _) => {
                let items =
                    (0..count() * if marker == '%' { 2 } else { 1 }).map(|_| self.receive());
                Frame::List(marker, items.collect::<io::Result<_>>()?)
            }
            _ => Frame::Word(marker, text.into()),
        })
    }
}
