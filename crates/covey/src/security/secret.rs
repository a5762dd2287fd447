//! The cluster's secret and the clients' credentials, as a secret file holds them.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use covey_core::{Access, Error};
use ring::hkdf;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Deserializer};

use super::authority::{Credential, Root};
use super::rights::Rights;
use crate::codec::key::check_cache_name;

const SECRET_PREFIX: &str = "covey-secret-";
const CREDENTIAL_PREFIX: &str = "covey-client-";

/// The contents of a secret file: a secret or a client's credential on each line.
///
/// A process proves itself with the first and trusts them all, which is how a secret is rotated.
///
/// ```
/// use covey::{Access, Secret};
///
/// let secret = Secret::generate();
/// let credential = secret.credential(&Access { read_only: true, caches: None })?;
/// assert_eq!(credential.reveal().parse::<Secret>()?, credential);
/// # Ok::<(), covey::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Secret {
    first: Line,
    others: Vec<Line>,
}

#[derive(Clone, PartialEq)]
enum Line {
    Root(Root),
    Credential(Credential),
}

/// What TLS needs: whom to trust, and how to prove oneself.
#[derive(PartialEq)]
pub(crate) struct Certificates {
    pub(crate) authorities: Vec<CertificateDer<'static>>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: PrivateKeyDer<'static>,
}

impl Secret {
    /// A new random secret. Whoever has it can join the cluster.
    pub fn generate() -> Self {
        Self::only(Line::Root(Root(random())))
    }

    /// Reads a secret file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::Config(format!("cannot read {}: {error}", path.display())))?;
        text.parse().map_err(|error| Error::Config(format!("{}: {error}", path.display())))
    }

    /// Issues, from the first secret, a credential with which a client may do what `access` allows.
    /// It cannot join or vote.
    pub fn credential(&self, access: &Access) -> Result<Self, Error> {
        let Line::Root(secret) = &self.first else {
            return Err(Error::Config("only a secret can issue a credential".into()));
        };
        access.caches.iter().flatten().try_for_each(|name| check_cache_name(name))?;
        let credential = secret.issue(&Rights::Client(access.clone()), random())?;
        Ok(Self::only(Line::Credential(credential)))
    }

    /// The text of a secret file, without a final newline.
    pub fn reveal(&self) -> String {
        let line = |key: &Line| match key {
            Line::Root(secret) => format!("{SECRET_PREFIX}{}", hex::encode(secret.0)),
            Line::Credential(Credential { authority, certificate, key }) => {
                let parts = [authority, certificate, key].map(hex::encode);
                format!("{CREDENTIAL_PREFIX}{}", parts.join("-"))
            }
        };
        self.all().map(line).collect::<Vec<_>>().join("\n")
    }

    /// The secret of a process that was given none. It is public, so it is for loopback only.
    pub(crate) fn built_in() -> Self {
        Self::only(Line::Root(Root([0; 32])))
    }

    pub(crate) fn certificates(&self) -> Result<Certificates, Error> {
        let credential = |key: &Line| match key {
            Line::Root(secret) => secret.issue(&Rights::Member, derive(&secret.0, b"member")),
            Line::Credential(credential) => Ok(credential.clone()),
        };
        let own = credential(&self.first)?;
        let mut authorities = vec![own.authority.into()];
        for other in &self.others {
            authorities.push(credential(other)?.authority.into());
        }
        let key = PrivatePkcs8KeyDer::from(own.key).into();
        Ok(Certificates { authorities, chain: vec![own.certificate.into()], key })
    }

    fn only(first: Line) -> Self {
        Self { first, others: Vec::new() }
    }

    fn all(&self) -> impl Iterator<Item = &Line> {
        [&self.first].into_iter().chain(&self.others)
    }
}

/// A key for one purpose, which tells nothing about `secret`.
pub(crate) fn derive(secret: &[u8], purpose: &[u8]) -> [u8; 32] {
    let mut key = [0; 32];
    hkdf::Salt::new(hkdf::HKDF_SHA256, b"covey")
        .extract(secret)
        .expand(&[purpose], hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut key))
        .expect("SHA-256 gives 32 bytes");
    key
}

pub(crate) fn random() -> [u8; 32] {
    ring::rand::generate(&ring::rand::SystemRandom::new())
        .expect("the operating system gives random bytes")
        .expose()
}

impl Line {
    fn parse(line: &str) -> Option<Self> {
        if let Some(digits) = line.strip_prefix(SECRET_PREFIX) {
            return hex::FromHex::from_hex(digits).ok().map(|bytes| Self::Root(Root(bytes)));
        }
        let mut parts = line.strip_prefix(CREDENTIAL_PREFIX)?.splitn(3, '-');
        let mut part = || hex::decode(parts.next()?).ok();
        Some(Self::Credential(Credential {
            authority: part()?,
            certificate: part()?,
            key: part()?,
        }))
    }
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut keys = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            // A certificate lets its secret be guessed offline, so no passphrase will do.
            let Some(key) = Line::parse(line) else {
                let cause = "is not a whole secret or credential from `covey keygen`";
                return Err(Error::Config(format!("line {number} {cause}")));
            };
            keys.push(key);
        }
        if keys.is_empty() {
            return Err(Error::Config("there is no secret; make one with `covey keygen`".into()));
        }
        Ok(Self { first: keys.remove(0), others: keys })
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
