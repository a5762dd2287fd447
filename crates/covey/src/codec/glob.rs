//! Redis-style patterns over keys.

use covey_core::MAX_KEY;
use smallvec::{SmallVec, smallvec};

/// A pattern in which `*` is any run of bytes, `?` is one byte, `[a-c]` and `[^a-c]` are one byte
/// in or outside a set, and `\` makes the next byte literal. Every byte string is a valid pattern.
///
/// Matching never backtracks: it takes one step for each byte of the key and 64 of the pattern.
#[derive(Clone, Debug)]
pub struct Glob {
    prefix: Vec<u8>,
    /// How many bytes the pattern needs after its prefix. State `n` has matched `n` of them.
    needs: usize,
    /// For each 64 states.
    words: Vec<Word>,
}

#[derive(Clone, Debug)]
struct Word {
    /// For each byte, the states that it leads into from the one before.
    enters: [u64; 256],
    /// The states at a `*`, which any byte leaves as they are.
    stays: u64,
}

impl Word {
    const EMPTY: Self = Self { enters: [0; 256], stays: 0 };
}

impl Glob {
    /// Compiles `pattern`.
    pub fn new(mut pattern: &[u8]) -> Self {
        let mut glob = Self { prefix: Vec::new(), needs: 0, words: vec![Word::EMPTY] };
        // A pattern that needs more than the longest key matches none, whatever follows.
        while glob.prefix.len() + glob.needs <= MAX_KEY {
            pattern = match pattern {
                [] => break,
                [b'*', rest @ ..] => {
                    glob.words[glob.needs / 64].stays |= 1 << (glob.needs % 64);
                    rest
                }
                [b'?', rest @ ..] => {
                    glob.need(0..=u8::MAX);
                    rest
                }
                [b'[', rest @ ..] => {
                    let (set, rest) = parse_set(rest);
                    glob.need((0..=u8::MAX).filter(|&byte| set[usize::from(byte)]));
                    rest
                }
                [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                    if glob.needs == 0 && glob.words[0].stays == 0 {
                        glob.prefix.push(*byte);
                    } else {
                        glob.need([*byte]);
                    }
                    rest
                }
            };
        }
        glob
    }

    fn need(&mut self, one_of: impl IntoIterator<Item = u8>) {
        self.needs += 1;
        self.words.resize(self.needs / 64 + 1, Word::EMPTY);
        for byte in one_of {
            self.words[self.needs / 64].enters[usize::from(byte)] |= 1 << (self.needs % 64);
        }
    }

    /// What every key that matches starts with.
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Whether the whole of `key` matches.
    pub fn matches(&self, key: &[u8]) -> bool {
        let Some(rest) = key.strip_prefix(self.prefix()) else { return false };
        if self.needs == 0 || rest.len() < self.needs {
            return self.needs == 0 && (rest.is_empty() || self.words[0].stays != 0);
        }
        let mut states: SmallVec<[u64; 4]> = smallvec![0; self.words.len()];
        states[0] = 1;
        for &byte in rest {
            let mut carry = 0;
            for (states, word) in states.iter_mut().zip(&self.words) {
                let advanced = *states << 1 | carry;
                carry = *states >> 63;
                *states = advanced & word.enters[usize::from(byte)] | *states & word.stays;
            }
        }
        states[self.needs / 64] >> (self.needs % 64) & 1 == 1
    }
}

/// Reads what follows a `[`. As in Redis, the pattern's end also ends the set.
fn parse_set(pattern: &[u8]) -> ([bool; 256], &[u8]) {
    let negated = pattern.first() == Some(&b'^');
    let mut pattern = &pattern[usize::from(negated)..];
    let mut set = [negated; 256];
    loop {
        let (from, to, rest) = match pattern {
            [] => return (set, pattern),
            [b']', rest @ ..] => return (set, rest),
            [b'\\', byte, rest @ ..] => (byte, byte, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [byte, rest @ ..] => (byte, byte, rest),
        };
        set[usize::from(*from)..=usize::from(*to)].fill(!negated);
        pattern = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, key: &str) -> bool {
        Glob::new(pattern.as_bytes()).matches(key.as_bytes())
    }

    #[test]
    fn patterns_mean_what_they_do_in_redis() {
        for (pattern, yes, no) in [
            ("", "", "a"),
            ("a*", "a", "ba"),
            ("*a", "bba", "ab"),
            ("a*b**c", "abbcbc", "acb"),
            ("a?c", "abc", "ac"),
            ("[a-c]x", "bx", "dx"),
            ("[c-a]", "b", "-"),
            ("[^a-c]", "d", "b"),
            (r"[\]]", "]", r"\"),
            (r"a\*", "a*", "ab"),
            (r"a\", r"a\", "a"),
            ("[ab", "b", "["),
        ] {
            assert!(matches(pattern, yes), "{pattern} should match {yes}");
            assert!(!matches(pattern, no), "{pattern} should not match {no}");
        }
    }

    #[test]
    fn the_prefix_ends_at_the_first_wildcard() {
        assert_eq!(Glob::new(br"a\*b*c").prefix(), b"a*b");
        assert_eq!(Glob::new(b"?a").prefix(), b"");
    }

    #[test]
    fn a_pattern_that_would_make_a_matcher_backtrack_for_ever_is_answered() {
        let pattern = "a*".repeat(200) + "b";
        assert!(!matches(&pattern, &"a".repeat(10_000)));
        assert!(matches(&pattern, &("a".repeat(10_000) + "b")));
        assert!(!matches(&pattern, &("a".repeat(199) + "cb")));
    }
}
