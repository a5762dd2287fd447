//! What a certificate entitles its holder to, written as subject alternative names so that any
//! authority can issue one.

use covey_core::Access;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rcgen::SanType;
use rustls::pki_types::CertificateDer;

/// The DNS name in every member's certificate. Whoever dials asks for it.
pub(crate) const MEMBER_NAME: &str = "member.covey";
const CLIENT_NAME: &str = "client.covey";
const URI_SCHEME: &str = "covey:";
const READ_ONLY_URI: &str = "covey:read-only";
const CACHE_URI: &str = "covey:cache:";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rights {
    /// May join, vote and gossip, and do all that a client may.
    Member,
    Client(Access),
}

impl Rights {
    /// Reads a certificate that TLS has verified.
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Result<Self, String> {
        let certificate = webpki::EndEntityCert::try_from(certificate)
            .map_err(|error| format!("the certificate is malformed: {error}"))?;
        let named = |wanted| certificate.valid_dns_names().any(|name| name == wanted);
        if named(MEMBER_NAME) {
            return Ok(Self::Member);
        }
        if !named(CLIENT_NAME) {
            return Err(format!("the certificate names neither {MEMBER_NAME} nor {CLIENT_NAME}"));
        }
        let mut access = Access::default();
        for uri in certificate.valid_uri_names().filter(|uri| uri.starts_with(URI_SCHEME)) {
            if let Some(name) = uri.strip_prefix(CACHE_URI) {
                let caches = access.caches.get_or_insert_default();
                if !name.is_empty() {
                    caches.push(percent_decode_str(name).decode_utf8_lossy().into());
                }
            } else if uri == READ_ONLY_URI {
                access.read_only = true;
            } else {
                // Ignoring a misspelt limit would grant more than was meant.
                return Err(format!("the certificate has an unknown limit, {uri:?}"));
            }
        }
        Ok(Self::Client(access))
    }

    pub(crate) fn names(&self) -> Result<Vec<SanType>, rcgen::Error> {
        let Self::Client(access) = self else {
            return Ok(vec![SanType::DnsName(MEMBER_NAME.try_into()?)]);
        };
        let mut names = vec![SanType::DnsName(CLIENT_NAME.try_into()?)];
        if access.read_only {
            names.push(SanType::URI(READ_ONLY_URI.try_into()?));
        }
        if let Some(caches) = &access.caches {
            // An empty list must not read back as no limit.
            for cache in caches.iter().map(String::as_str).chain(caches.is_empty().then_some("")) {
                let uri = format!("{CACHE_URI}{}", utf8_percent_encode(cache, NON_ALPHANUMERIC));
                names.push(SanType::URI(uri.try_into()?));
            }
        }
        Ok(names)
    }

    pub(crate) fn access(&self) -> Access {
        match self {
            Self::Member => Access::default(),
            Self::Client(access) => access.clone(),
        }
    }
}
