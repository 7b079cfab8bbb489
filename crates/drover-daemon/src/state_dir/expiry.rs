//! Reads when this host's certificates expire.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::files::StateDir;

/// The earliest expiry among the certificates in each file.
pub fn of_all(state_dir: &StateDir) -> BTreeMap<String, Timestamp> {
    let files = std::fs::read_dir(state_dir.path("tls")).into_iter().flatten().flatten();
    let earliest = |file: std::fs::DirEntry| {
        let name = file.file_name().into_string().ok().filter(|text| text.ends_with(".pem"))?;
        let certificates = CertificateDer::pem_file_iter(file.path()).ok()?.flatten();
        Some((format!("tls/{name}"), certificates.filter_map(|der| not_after(&der)).min()?))
    };
    files.filter_map(earliest).collect()
}

/// The contents of the DER values that follow each other in these bytes.
fn values(mut der: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let ([_tag, first], rest) = der.split_first_chunk()?;
        let (length, rest) = match first.checked_sub(0x80) {
            None => (usize::from(*first), rest),
            Some(count) => {
                let (digits, rest) = rest.split_at_checked(count.into())?;
                (digits.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit)), rest)
            }
        };
        let content;
        (content, der) = rest.split_at_checked(length)?;
        Some(content)
    })
}

pub fn not_after(certificate: &[u8]) -> Option<Timestamp> {
    const VERSION_TAG: u8 = 0xa0;
    let body = values(values(certificate).next()?).next()?;
    // The serial number, the algorithm and the issuer come first, and perhaps a version before
    // them.
    let validity = values(body).nth(3 + usize::from(body.first() == Some(&VERSION_TAG)))?;
    let text = str::from_utf8(values(validity).nth(1)?).ok()?;
    // Years before 2050 are written with two digits.
    let century = if text.len() == "YYMMDDhhmmssZ".len() { "20" } else { "" };
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{text}")).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_date_are_read_and_a_cut_certificate_is_not() {
        for year in [2031, 2061] {
            let mut params = rcgen::CertificateParams::default();
            params.not_after = rcgen::date_time_ymd(year, 2, 3);
            let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
            let der = certificate.der();
            assert_eq!(not_after(der), format!("{year}-02-03T00:00:00Z").parse().ok());
            assert!((0..der.len()).all(|end| not_after(&der[..end]).is_none()));
        }
    }
}
