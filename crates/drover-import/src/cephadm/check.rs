//! What can be wrong with a spec whose keys and types are right.
//!
//! Invariant: text that passes here can stand in a config file as it is.

use std::path::{Component, Path};

use drover_model::Foreign;

use super::{
    DevicePath, DriveGroup, HIDDEN, HostSpec, Ingress, Kind, Lines, Method, Pattern, Placement,
    Selection, ServiceSpec, Snmp, SnmpVersion, bytes, is_default, network, size_range,
};

const MOST_DAEMONS: u32 = 10_000;
const MOST_SLOTS: u32 = 64;
const AN_ID: &str = "use up to 50 letters, digits and `-_.`, and start with a letter or digit";

pub fn is_id(text: &str) -> bool {
    text.len() <= 50
        && text.starts_with(|character: char| character.is_ascii_alphanumeric())
        && is_word(text, "")
}

fn is_word(text: &str, marks: &str) -> bool {
    let fits = |character: char| {
        character.is_ascii_alphanumeric() || "-_.".contains(character) || marks.contains(character)
    };
    !text.is_empty() && text.chars().all(fits)
}

fn is_below(path: &str) -> bool {
    !path.is_empty()
        && Path::new(path).components().all(|component| matches!(component, Component::Normal(_)))
}

struct Check<'a, 'd>(&'a mut Foreign<'d>);

impl Check<'_, '_> {
    /// `path` has dots between its keys.
    fn that(&mut self, holds: bool, path: &str, message: &str, help: &str) {
        if !holds {
            self.0.report(&path.split('.').collect::<Vec<_>>(), message, help);
        }
    }

    fn each<T: AsRef<str>>(
        &mut self,
        path: &str,
        texts: impl IntoIterator<Item = T>,
        is_right: impl Fn(&str) -> bool,
        help: &str,
    ) {
        for text in texts {
            let text = text.as_ref();
            let shown = &text[..text.floor_char_boundary(80)];
            self.that(is_right(text), path, &format!("`{shown}` will not do for `{path}`"), help);
        }
    }

    fn count(&mut self, path: &str, count: Option<u32>, most: u32) {
        let is_right = |_: &str| count.is_some_and(|count| (1..=most).contains(&count));
        self.each(
            path,
            count.map(|count| count.to_string()),
            is_right,
            &format!("write 1 to {most}"),
        );
    }

    fn pem(&mut self, path: &str, parts: &[Option<String>]) {
        let text: String = parts.iter().flatten().cloned().collect();
        let is_whole = text.contains("BEGIN CERTIFICATE") && text.contains("PRIVATE KEY");
        let message = "TLS needs a certificate and its key";
        let help = "give both, in PEM";
        self.that(is_whole || text.contains(HIDDEN), path, message, help);
    }

    fn placement(&mut self, spec: &ServiceSpec) {
        let Placement { hosts, label, host_pattern, count, count_per_host } = &spec.placement;
        for (index, entry) in hosts.iter().enumerate() {
            if let Err(why) = entry.slot() {
                let help = "write HOST[:ADDRESS or SUBNET][=NAME]";
                self.that(false, &format!("placement.hosts.{index}"), &why, help);
            }
        }
        if let Some(Err(why)) = host_pattern.as_ref().map(Pattern::matcher) {
            let help = "write one like `node*`";
            self.that(false, "placement.host_pattern", &format!("bad pattern: {why}"), help);
        }
        self.count("placement.count", *count, MOST_DAEMONS);
        self.count("placement.count_per_host", *count_per_host, MOST_SLOTS);
        let is_one_way = hosts.is_empty() || (label.is_none() && host_pattern.is_none());
        self.that(
            is_one_way,
            "placement.hosts",
            "`hosts` goes with no label or pattern",
            "remove one",
        );
        let path = "placement.count_per_host";
        self.that(
            count.and(*count_per_host).is_none(),
            path,
            "it goes with no `count`",
            "remove one",
        );
        let is_single = count_per_host.is_none_or(|count_per_host| count_per_host == 1)
            || spec.kind.colocates();
        self.that(is_single, path, "only mds and rgw can have several on a host", "remove it");
    }

    fn selection(&mut self, key: &str, selection: &Selection) {
        let is_filtered = selection.model.is_some()
            || selection.vendor.is_some()
            || selection.size.is_some()
            || selection.rotational.is_some();
        let ways = [selection.all, !selection.paths.is_empty(), is_filtered]
            .iter()
            .filter(|is_given| **is_given)
            .count();
        let message = "this does not say which disks";
        let help = "give `all`, `paths` or filters, but only one of those";
        self.that(ways == 1, key, message, help);
        let is_size = |text: &str| size_range(text).is_some();
        let help = "write 10G, 10G:40G, :10G or 40G:";
        self.each(&format!("{key}.size"), &selection.size, is_size, help);
        let paths = selection.paths.iter().map(|device_path| device_path.path().to_string_lossy());
        let help = "name a whole disk, like /dev/sdb";
        self.each(&format!("{key}.paths"), paths, |text| text.starts_with('/'), help);
        self.each(
            &format!("{key}.paths"),
            selection.paths.iter().filter_map(DevicePath::class),
            is_id,
            AN_ID,
        );
    }

    fn drives(&mut self, drive_group: &DriveGroup) {
        self.selection("data_devices", &drive_group.data_devices);
        for (role, selection, slots, size) in [
            ("db", &drive_group.db_devices, drive_group.db_slots, &drive_group.block_db_size),
            ("wal", &drive_group.wal_devices, drive_group.wal_slots, &drive_group.block_wal_size),
        ] {
            let key = format!("{role}_devices");
            selection.iter().for_each(|selection| self.selection(&key, selection));
            let is_some = selection.iter().all(|selection| !selection.all);
            self.that(is_some, &key, "`all` is only for data", "choose these by path or filter");
            self.count(&format!("{role}_slots"), slots, MOST_SLOTS);
            let is_size = |text: &str| bytes(text).is_some_and(|byte| byte >= 1 << 20);
            self.each(&format!("block_{role}_size"), size, is_size, "write a size like 60G");
        }
        self.count("osds_per_device", drive_group.osds_per_device, MOST_SLOTS);
        self.each("crush_device_class", &drive_group.crush_device_class, is_id, AN_ID);
        let path = "data_allocate_fraction";
        let help = "write a number above 0, up to 1";
        self.each(
            path,
            &drive_group.data_allocate_fraction,
            |_| drive_group.fraction().is_some(),
            help,
        );
        let is_possible = !drive_group.encrypted || drive_group.method != Some(Method::Raw);
        self.that(is_possible, "encrypted", "raw OSDs cannot be encrypted", "remove `method`");
    }

    fn ingress(&mut self, ingress: &Ingress) {
        let is_backend = |text: &str| text.starts_with("rgw.") || text.starts_with("nfs.");
        self.each(
            "backend_service",
            [&ingress.backend_service],
            is_backend,
            "name an rgw or nfs service",
        );
        let is_net = |text: &str| network(text).is_some();
        let help = "write an address with its prefix length, like 192.0.2.50/24";
        self.each("virtual_ip", &ingress.virtual_ip, is_net, help);
        self.each("virtual_ips_list", &ingress.virtual_ips_list, is_net, help);
        self.each("virtual_interface_networks", &ingress.virtual_interface_networks, is_net, help);
        let has_one = ingress.virtual_ip.is_some() == ingress.virtual_ips_list.is_empty();
        self.that(
            has_one,
            "virtual_ip",
            "an ingress has `virtual_ip` or `virtual_ips_list`",
            "give one",
        );
        let has_port = ingress.keepalive_only || ingress.frontend_port.is_some();
        self.that(has_port, "frontend_port", "`frontend_port` is missing", "add the clients' port");
        let is_span = |text: &str| {
            let unit = text.trim_start_matches(|character: char| character.is_ascii_digit());
            unit != text && ["ms", "s", "m", "h"].contains(&unit)
        };
        self.each(
            "health_check_interval",
            &ingress.health_check_interval,
            is_span,
            "write 2s or 1m",
        );
        self.each("monitor_user", &ingress.monitor_user, is_id, AN_ID);
        self.each(
            "ssl_ciphers",
            &ingress.ssl_ciphers,
            |text| is_word(text, "!+@="),
            "name one cipher",
        );
        self.each("ssl_options", &ingress.ssl_options, |text| is_word(text, ""), "name one option");
        if ingress.ssl || ingress.ssl_cert.is_some() || ingress.ssl_key.is_some() {
            self.pem("ssl_cert", &[ingress.ssl_cert.clone(), ingress.ssl_key.clone()]);
        }
    }

    fn snmp(&mut self, snmp: &Snmp) {
        let needed = match (&snmp.snmp_version, &snmp.privacy_protocol) {
            (SnmpVersion::V2c, _) => "snmp_community",
            (SnmpVersion::V3, None) => "snmp_v3_auth_password snmp_v3_auth_username",
            _ => "snmp_v3_auth_password snmp_v3_auth_username snmp_v3_priv_password",
        };
        let is_whole = snmp.credentials.keys().eq(needed.split(' '));
        let help = format!("give just {needed}");
        self.that(is_whole, "credentials", "these do not fit the version", &help);
        let has_port =
            |text: &str| text.rsplit_once(':').is_some_and(|entry| entry.1.parse::<u16>().is_ok());
        self.each("snmp_destination", [&snmp.snmp_destination], has_port, "write HOST:PORT");
        let has_engine = snmp.snmp_version == SnmpVersion::V2c || snmp.engine_id.is_some();
        self.that(has_engine, "engine_id", "V3 needs an `engine_id`", "add it, in hex digits");
        self.each(
            "auth_protocol",
            &snmp.auth_protocol,
            |text| matches!(text, "MD5" | "SHA"),
            "write MD5 or SHA",
        );
        self.each(
            "privacy_protocol",
            &snmp.privacy_protocol,
            |text| matches!(text, "DES" | "AES"),
            "write DES or AES",
        );
    }

    fn kind(&mut self, kind: &Kind) {
        match kind {
            Kind::Osd(osd) => self.drives(osd),
            Kind::Mon(mon) => {
                let is_place = |text: &str| {
                    text.split_once('=').is_some_and(|(level, name)| is_id(level) && is_id(name))
                };
                let places = mon.crush_locations.values().flatten();
                self.each("crush_locations", places, is_place, "write one like datacenter=east");
            }
            Kind::Grafana(grafana) if grafana.ssl_cert.is_some() || grafana.ssl_key.is_some() => {
                let is_used =
                    grafana.has_tls() && grafana.ssl_cert.is_some() && grafana.ssl_key.is_some();
                let message = "`ssl_cert` and `ssl_key` go together, with `protocol: https`";
                self.that(is_used, "ssl_cert", message, "give all three");
                self.pem("ssl_cert", &[grafana.ssl_cert.clone(), grafana.ssl_key.clone()]);
            }
            Kind::Ingress(ingress) => self.ingress(ingress),
            Kind::SnmpGateway(snmp_gateway) => self.snmp(snmp_gateway),
            Kind::Rgw(rgw) => {
                let is_paired = rgw.rgw_realm.is_some() == rgw.rgw_zone.is_some();
                self.that(is_paired, "rgw_realm", "a realm and a zone go together", "give both");
                if rgw.ssl {
                    let text = rgw.rgw_frontend_ssl_certificate.as_ref().map(Lines::text);
                    self.pem("rgw_frontend_ssl_certificate", &[text]);
                }
            }
            Kind::Iscsi(iscsi) => {
                self.each("pool", [&iscsi.pool], |text| is_word(text, ""), AN_ID);
                self.each("api_user", &iscsi.api_user, is_id, AN_ID);
                let are_addresses =
                    |text: &str| text.split(',').all(|part| network(part.trim()).is_some());
                let help = "write addresses with commas between them";
                self.each("trusted_ip_list", &iscsi.trusted_ip_list, are_addresses, help);
                let is_line =
                    iscsi.api_password.iter().all(|text| !text.contains(char::is_control));
                self.that(is_line, "api_password", "a password is one line", "shorten it");
                if iscsi.api_secure {
                    self.pem("ssl_cert", &[iscsi.ssl_cert.clone(), iscsi.ssl_key.clone()]);
                }
            }
            Kind::Container(container) => {
                let help = "write a path inside the daemon's folder";
                self.each("dirs", &container.dirs, is_below, help);
                self.each("files", container.files.keys(), is_below, help);
                self.each("envs", &container.envs, |text| text.contains('='), "write NAME=VALUE");
            }
            _ => {}
        }
    }
}

pub fn host(host: &HostSpec, document: &mut Foreign<'_>) {
    let mut check = Check(document);
    check.each("labels", &host.labels, |text| is_word(text, "/"), "use letters, digits and `-_./`");
    check.each("location", host.location.values(), is_id, AN_ID);
}

pub fn service(spec: &ServiceSpec, document: &mut Foreign<'_>) {
    let mut check = Check(document);
    // `ceph orch daemon add osd` sends one without an id.
    let is_named = spec.service_id.is_some() || !spec.kind.has_id() || spec.kind.name() == "osd";
    check.that(is_named, "service_id", "`service_id` is missing", "name the service");
    check.each("service_id", &spec.service_id, is_id, AN_ID);
    let is_mds = spec.kind == Kind::Mds;
    let is_right =
        |text: &str| !(is_mds && text.starts_with(|character: char| character.is_ascii_digit()));
    check.each("service_id", &spec.service_id, is_right, "an mds cannot start with a digit");
    let is_placed = spec.kind.name() != "osd" || spec.unmanaged || !is_default(&spec.placement);
    check.that(is_placed, "placement", "a drive group needs a placement", "say which hosts");
    check.placement(spec);
    check.each(
        "networks",
        &spec.networks,
        |text| network(text).is_some(),
        "write one like 192.0.2.0/24",
    );
    check.each(
        "config",
        spec.config.keys(),
        |text| is_word(text, "/ ") && !text.starts_with('-'),
        "name an option of Ceph's",
    );
    let paths = spec.custom_configs.iter().map(|config| &config.mount_path);
    check.each(
        "custom_configs",
        paths,
        |text| text.strip_prefix('/').is_some_and(is_below),
        "write an absolute path",
    );
    let ports = spec.kind.ports();
    let last = u32::from(ports.iter().copied().max().unwrap_or(1))
        + spec.placement.count_per_host.unwrap_or(1).min(MOST_SLOTS);
    check.that(
        !ports.contains(&0) && last <= 65536,
        "port",
        "a port is 1 to 65535",
        "choose another",
    );
    check.kind(&spec.kind);
}
