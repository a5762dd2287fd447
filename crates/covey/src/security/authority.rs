//! The certificate authority that a secret stands for.

use covey_core::Error;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519,
};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::rights::Rights;
use super::secret::derive;

/// What PKCS #8 puts before the seed of an Ed25519 key (RFC 8410).
const ED25519_PKCS8: [u8; 16] = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];

#[derive(Clone, PartialEq)]
pub(super) struct Root(pub(super) [u8; 32]);

/// A certificate, its authority's and its private key, each in DER.
#[derive(Clone, PartialEq)]
pub(super) struct Credential {
    pub(super) authority: Vec<u8>,
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

impl Root {
    /// Every holder of the secret derives the same authority, so no certificate is handed round.
    pub(super) fn issue(&self, rights: &Rights, seed: [u8; 32]) -> Result<Credential, Error> {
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
