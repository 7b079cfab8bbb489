//! Reads when this host's certificates expire.

use std::collections::BTreeMap;

use jiff::Timestamp;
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

pub fn not_after(der: &[u8]) -> Option<Timestamp> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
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
