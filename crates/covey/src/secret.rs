//! The cluster's secret, the clients' credentials, and the certificates that both stand for.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use covey_core::{Access, Error};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519,
};
use ring::hkdf;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Deserializer};

use crate::rights::Rights;

const SECRET_PREFIX: &str = "covey-secret-";
const CREDENTIAL_PREFIX: &str = "covey-client-";

/// What PKCS #8 puts before the seed of an Ed25519 key (RFC 8410).
const ED25519_PKCS8: [u8; 16] = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];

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

#[derive(Clone, PartialEq)]
struct Root([u8; 32]);

#[derive(Clone, PartialEq)]
struct Credential {
    authority: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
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

impl Root {
    /// Every holder of the secret derives the same authority, so no certificate is handed round.
    fn issue(&self, rights: &Rights, seed: [u8; 32]) -> Result<Credential, Error> {
        let issue = || {
            let mut authority = timeless("Covey authority");
            authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            let authority_key = key_pair(derive(&self.0, b"authority"))?;
            let authority = CertifiedIssuer::self_signed(authority, authority_key)?;
            let mut leaf = timeless("Covey");
            leaf.subject_alt_names = rights.names()?;
            let key = key_pair(seed)?;
            Ok(Credential {
                certificate: leaf.signed_by(&key, &authority)?.der().to_vec(),
                authority: authority.der().to_vec(),
                key: key.serialize_der(),
            })
        };
        issue().map_err(|error: rcgen::Error| {
            Error::Config(format!("cannot make a certificate: {error}"))
        })
    }
}

/// Valid from 1970 on, so that a node whose clock is not set yet can still join.
fn timeless(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 12, 31);
    params
}

fn key_pair(seed: [u8; 32]) -> Result<KeyPair, rcgen::Error> {
    let der = PrivatePkcs8KeyDer::from([&ED25519_PKCS8[..], &seed].concat());
    KeyPair::from_pkcs8_der_and_sign_algo(&der, &PKCS_ED25519)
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
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let mut keys = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(
            |(number, line)| {
                // A certificate lets its secret be guessed offline, so no passphrase will do.
                Line::parse(line).ok_or_else(|| {
                    Error::Config(format!(
                        "line {number} is not a whole secret or credential from `covey keygen`"
                    ))
                })
            },
        );
        let empty = || Error::Config("there is no secret; make one with `covey keygen`".into());
        Ok(Self { first: keys.next().ok_or_else(empty)??, others: keys.collect::<Result<_, _>>()? })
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
