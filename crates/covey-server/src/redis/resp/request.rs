//! Parses what a client sends: arrays of strings, or inline commands.

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;

use super::argument::parse_integer;

/// The longest inline command.
const MAX_LINE: usize = 64 * 1024;

/// No valid `*count` or `$length` line is longer.
const MAX_HEADER: usize = 32;

/// From this size an argument gets a buffer of its own. The store keeps a large value as it is
/// given, and a slice would keep the whole read buffer alive.
pub(crate) const COPY_FROM: usize = 1024;

/// How much is read at a time. A longer word is read into a buffer of just its size.
pub(crate) const BUFFER: usize = 16 * 1024;

/// What a word takes beside its bytes.
const WORD: usize = size_of::<Bytes>();

/// A command's arguments, without its name.
pub(crate) type Args = SmallVec<[Bytes; 3]>;

/// One command.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Request {
    pub(crate) name: Bytes,
    pub(crate) args: Args,
}

/// How large one request may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) words: usize,
    pub(crate) bytes: usize,
}

/// Why the connection cannot go on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("invalid multibulk length")]
    Count,
    #[error("invalid bulk length")]
    Length,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("invalid CRLF in request")]
    Ending,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("too big inline request")]
    LongLine,
    #[error("the request has {0} words, and the limit is {1}")]
    Words(usize, usize),
    #[error("the request has at least {0} bytes, and the limit is {1}")]
    Bytes(usize, usize),
    #[error("this is a Redis port, which does not speak HTTP")]
    Http,
}

/// Keeps the part of a request that has arrived, so that no argument is parsed twice.
#[derive(Default)]
pub(crate) struct Parser {
    request: Request,
    words: usize,
    parsed: usize,
    bytes: usize,
    /// How long the input must be for the next word to be whole, once that is known.
    pub(crate) awaited: usize,
}

impl Request {
    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        self.args.iter().map(|word| WORD + word.len()).sum()
    }
}

impl Parser {
    /// About how much memory the words that it holds take.
    pub(crate) fn size(&self) -> usize {
        self.bytes + self.parsed * WORD
    }

    /// Takes the next request from `input`, or returns `None` if more must be read first.
    pub(crate) fn next(
        &mut self,
        input: &mut BytesMut,
        limits: Limits,
    ) -> Result<Option<Request>, Violation> {
        while self.words == 0 {
            if input.first() == Some(&b'*') {
                let Some((count, used)) = header(input, Violation::Count)? else { return Ok(None) };
                self.words = count.try_into().unwrap_or(0);
                if self.words > limits.words {
                    return Err(Violation::Words(self.words, limits.words));
                }
                input.advance(used);
            } else {
                let Some(line) = line(input, limits.bytes.min(MAX_LINE))? else { return Ok(None) };
                if let Some(request) = inline(&line)? {
                    return Ok(Some(request));
                }
            }
        }
        while self.parsed < self.words {
            let Some(word) = self.bulk(input, limits)? else { return Ok(None) };
            match self.parsed {
                0 => self.request.name = word,
                _ => self.request.args.push(word),
            }
            self.parsed += 1;
        }
        Ok(Some(std::mem::take(self).request))
    }

    fn bulk(&mut self, input: &mut BytesMut, limits: Limits) -> Result<Option<Bytes>, Violation> {
        match input.first() {
            None => return Ok(None),
            Some(b'$') => {}
            Some(&other) => return Err(Violation::NotBulk(other)),
        }
        let Some((length, start)) = header(input, Violation::Length)? else { return Ok(None) };
        let length = usize::try_from(length).map_err(|_| Violation::Length)?;
        let bytes = self.bytes.saturating_add(length);
        if bytes > limits.bytes {
            return Err(Violation::Bytes(bytes, limits.bytes));
        }
        let was_awaited = self.awaited > BUFFER;
        match input.get(start + length..start + length + 2) {
            None => {
                self.awaited = start + length + 2;
                return Ok(None);
            }
            Some(b"\r\n") => (self.bytes, self.awaited) = (bytes, 0),
            Some(_) => return Err(Violation::Ending),
        }
        let has_own_buffer = was_awaited && input.capacity() == start + length + 2;
        input.advance(start);
        let word = input.split_to(length);
        input.advance(2);
        if has_own_buffer {
            *input = BytesMut::new();
        }
        Ok(Some(if length < COPY_FROM || has_own_buffer {
            word.freeze()
        } else {
            Bytes::copy_from_slice(&word)
        }))
    }
}

/// The number on the first line, after its marker, and that line's length.
fn header(input: &[u8], invalid: Violation) -> Result<Option<(i64, usize)>, Violation> {
    let Some(end) = input.iter().take(MAX_HEADER).position(|&byte| byte == b'\n') else {
        return if input.len() < MAX_HEADER { Ok(None) } else { Err(invalid) };
    };
    let number = input[1..end].strip_suffix(b"\r").and_then(parse_integer).ok_or(invalid)?;
    Ok(Some((number, end + 1)))
}

fn line(input: &mut BytesMut, limit: usize) -> Result<Option<BytesMut>, Violation> {
    match memchr::memchr(b'\n', &input[..input.len().min(limit)]) {
        Some(end) => Ok(Some(input.split_to(end + 1))),
        None if input.len() < limit => Ok(None),
        None => Err(Violation::LongLine),
    }
}

fn inline(mut line: &[u8]) -> Result<Option<Request>, Violation> {
    let mut words = Args::new();
    while let rest @ [_, ..] = line.trim_ascii_start() {
        line = rest;
        words.push(word(&mut line)?.into());
    }
    if is_http(&words) {
        return Err(Violation::Http);
    }
    Ok((!words.is_empty()).then(|| Request { name: words.remove(0), args: words }))
}

/// A web page can make a browser send commands to a loopback port, in the body of a request.
fn is_http(words: &[Bytes]) -> bool {
    let is_any = |word: &Bytes, names: &[&str]| {
        names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    let methods = ["get", "head", "put", "patch", "delete", "options", "connect", "trace", "pri"];
    match words {
        [first, ..] if is_any(first, &["post", "host:"]) => true,
        [method, _, version] => version.starts_with(b"HTTP/") && is_any(method, &methods),
        _ => false,
    }
}

/// Takes one word, which may end in a quoted part, from the start of `line`.
fn word(line: &mut &[u8]) -> Result<Vec<u8>, Violation> {
    let mut word = Vec::new();
    let mut quote = None;
    loop {
        let mut escaped = [0];
        let (byte, used) = match (quote, *line) {
            (None, []) => return Ok(word),
            (None, [byte, ..]) if byte.is_ascii_whitespace() => return Ok(word),
            (None, [byte @ (b'"' | b'\''), ..]) => {
                quote = Some(*byte);
                (None, 1)
            }
            (Some(_), []) => return Err(Violation::Quotes),
            (Some(quote), [byte, rest @ ..]) if *byte == quote => {
                *line = rest;
                let ends = rest.first().is_none_or(u8::is_ascii_whitespace);
                return if ends { Ok(word) } else { Err(Violation::Quotes) };
            }
            (Some(b'"'), [b'\\', b'x', high, low, ..])
                if hex::decode_to_slice([*high, *low], &mut escaped).is_ok() =>
            {
                (Some(escaped[0]), 4)
            }
            (Some(b'"'), [b'\\', byte, ..]) => (Some(unescape(*byte)), 2),
            (Some(b'\''), [b'\\', b'\'', ..]) => (Some(b'\''), 2),
            (_, [byte, ..]) => (Some(*byte), 1),
        };
        word.extend(byte);
        *line = &line[used..];
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 8,
        b'a' => 7,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const LIMITS: Limits = Limits { words: 8, bytes: 4096 };

    type Parsed = (Vec<Vec<Bytes>>, Option<Violation>);

    /// Parses `input` as if it arrived in pieces of the sizes that `piece` gives.
    fn parse_in_pieces(mut input: &[u8], mut piece: impl FnMut() -> usize) -> Parsed {
        let (mut parser, mut buffer, mut requests) = (Parser::default(), BytesMut::new(), vec![]);
        loop {
            match parser.next(&mut buffer, LIMITS) {
                Ok(Some(Request { name, args })) => requests.push([&[name], &args[..]].concat()),
                Ok(None) if input.is_empty() => return (requests, None),
                Ok(None) => {
                    assert!(
                        buffer.len() < LIMITS.bytes + MAX_HEADER + 2,
                        "it waits past its limit"
                    );
                    buffer.extend(input.split_off(..piece().min(input.len())).unwrap());
                }
                Err(violation) => return (requests, Some(violation)),
            }
        }
    }

    fn parse(input: &[u8]) -> Parsed {
        parse_in_pieces(input, || usize::MAX)
    }

    fn random_requests(rng: &mut Rng) -> (Vec<Vec<Bytes>>, Vec<u8>) {
        let word = |rng: &mut Rng| -> Bytes {
            let length = if rng.u8(..20) == 0 { 500 } else { rng.usize(..6) };
            (0..length).map(|_| *rng.choice(b"a*$\r\n\"'\\x0 \xff").unwrap()).collect()
        };
        let request = |rng: &mut Rng| (0..rng.usize(1..=8)).map(|_| word(rng)).collect();
        let requests: Vec<Vec<Bytes>> = (0..rng.usize(1..5)).map(|_| request(rng)).collect();
        let encode = |words: &Vec<Bytes>| covey_tests::processes::Redis::encode(words);
        let bytes = requests.iter().flat_map(encode).collect();
        (requests, bytes)
    }

    #[test]
    fn requests_are_the_same_however_they_are_cut() {
        for seed in 0..2_000 {
            let mut rng = Rng::with_seed(seed);
            let (requests, bytes) = random_requests(&mut rng);
            let parsed = parse_in_pieces(&bytes, || rng.usize(1..40));
            assert_eq!(parsed, (requests, None), "seed {seed}");
        }
    }

    #[test]
    fn damaged_input_never_panics_and_its_verdict_does_not_depend_on_the_cuts() {
        let splinters: [&[u8]; 10] = [
            b"*",
            b"$",
            b"-1",
            b"\r\n",
            b"\n",
            b"\"",
            b"\\x",
            b"9999",
            b"9223372036854775807",
            b"*1\r\n",
        ];
        for seed in 0..20_000 {
            let mut rng = Rng::with_seed(seed);
            let (_, mut bytes) = random_requests(&mut rng);
            for _ in 0..rng.usize(1..4) {
                let start = rng.usize(..=bytes.len());
                let end = bytes.len().min(start + rng.usize(..3));
                bytes.splice(start..end, rng.choice(splinters).unwrap().iter().copied());
            }
            assert_eq!(parse_in_pieces(&bytes, || rng.usize(1..40)), parse(&bytes), "seed {seed}");
        }
    }

    #[test]
    fn inline_words_may_be_quoted_and_escaped() {
        let (requests, violation) = parse(b"\r\n set \"a b\\x41\\n\" 'it\\'s' \"\"\nping\r\n");
        assert_eq!(requests, [vec!["set", "a bA\n", "it's", ""], vec!["ping"]]);
        assert_eq!(violation, None);
    }

    #[test]
    fn each_fault_is_named_as_soon_as_it_shows() {
        let cases: [(&[u8], Violation); 9] = [
            (b"*x\r\n", Violation::Count),
            (b"*9\r\n", Violation::Words(9, 8)),
            (b"*1\r\n*1\r\n", Violation::NotBulk(b'*')),
            (b"*1\r\n$-1\r\n", Violation::Length),
            (b"*1\r\n$4097\r\n", Violation::Bytes(4097, 4096)),
            (b"*1\r\n$1\r\nabc", Violation::Ending),
            (b"get \"a\"b\r\n", Violation::Quotes),
            (&[b'a'; 4096], Violation::LongLine),
            (b"GET / HTTP/1.1\r\n", Violation::Http),
        ];
        for (input, violation) in cases {
            assert_eq!(parse(input), (vec![], Some(violation)));
        }
    }
}
