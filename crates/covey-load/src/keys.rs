//! Which key each call uses.

use fastrand::Rng;

/// The 16-byte name of the key with this number.
pub fn key(number: u32) -> String {
    let mut key = String::new();
    spell(number, &mut key);
    key
}

/// As [`key`], with no allocation.
pub(crate) fn spell(mut number: u32, key: &mut String) {
    let mut digits = *b"key-000000000000";
    for digit in digits.iter_mut().rev() {
        if number == 0 {
            break;
        }
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    key.clear();
    key.push_str(str::from_utf8(&digits).unwrap_or_default());
}

/// Draws key numbers at random.
pub struct Keys {
    numbers: Vec<u32>,
    /// The running total of the keys' weights. Empty when all weigh the same.
    totals: Vec<f64>,
}

impl Keys {
    /// With a `zipf` exponent, the n-th of `numbers` weighs `1 / n^zipf`. `None` if there are none.
    pub fn new(numbers: Vec<u32>, zipf: Option<f64>) -> Option<Self> {
        let totals = zipf.map_or_else(Vec::new, |exponent| {
            let add = |total: &mut f64, rank| {
                *total += (rank as f64).powf(-exponent);
                Some(*total)
            };
            (1..=numbers.len()).scan(0.0, add).collect()
        });
        (!numbers.is_empty()).then_some(Self { numbers, totals })
    }

    /// The next key's number.
    pub fn draw(&self, rng: &mut Rng) -> u32 {
        let rank = match self.totals.last() {
            None => rng.usize(..self.numbers.len()),
            Some(all) => {
                let point = rng.f64() * all;
                self.totals.partition_point(|total| *total < point)
            }
        };
        self.numbers[rank]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_shares(zipf: Option<f64>, expected: [f64; 3]) {
        let keys = Keys::new(vec![0, 1, 2], zipf).unwrap();
        let mut rng = Rng::with_seed(1);
        let mut shares = [0.0; 3];
        (0..100_000).for_each(|_| shares[keys.draw(&mut rng) as usize] += 1e-5);
        let close = |(share, expected): (&f64, f64)| (share - expected).abs() < 0.005;
        assert!(shares.iter().zip(expected).all(close), "{shares:?}");
    }

    #[test]
    fn keys_are_drawn_evenly_or_by_zipfs_law() {
        assert_shares(None, [1.0 / 3.0; 3]);
        assert_shares(Some(2.0), [36.0 / 49.0, 9.0 / 49.0, 4.0 / 49.0]);
    }

    #[test]
    fn every_key_has_sixteen_bytes() {
        assert_eq!(key(0), "key-000000000000");
        assert_eq!(key(u32::MAX), "key-004294967295");
    }
}
