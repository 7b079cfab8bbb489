//! The parts of the specs' JSON Schema that cannot be derived: text with a syntax of its own, and
//! the `namespace` key, which exists in files alone.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::wording::quoted;
use crate::{
    Amount, Boot, CheckName, ConfigName, ConfigRef, Dependency, FaultKinds, GroupName, HookName,
    HostId, HostName, HostRule, MachineId, MemberName, Namespace, Owner, PoolName, ReservationKey,
    ResourceName, SecretName, SecretRef, ServiceName, SizeName, SnapshotName, Span, VolumeName,
};

/// A syntax that a schema names in its `format`.
pub(crate) struct Format {
    pub name: &'static str,
    /// What to call it in a message.
    pub what: &'static str,
    pub example: &'static str,
    /// An error reads "what is wrong: what to do".
    pub check: fn(&str) -> Result<(), String>,
}

fn parses<T: FromStr<Err = String>>(text: &str) -> Result<(), String> {
    text.parse::<T>().map(drop)
}

macro_rules! formats {
    ($($type:ident: $name:literal, $what:literal, $example:literal, $json:tt;)*) => {
        pub(crate) static FORMATS: &[Format] = &[
            ADDRESS,
            $(Format { name: $name, what: $what, example: $example, check: parses::<$type> }),*
        ];

        $(impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": $json, "format": $name, "examples": [$example]})
            }
        })*
    };
}

formats! {
    Amount: "amount", "an amount", "16GiB", ["string", "number"];
    Span: "span", "a duration", "10s", "string";
    BareAddress: "ip", "an address", "192.0.2.254", "string";
    CheckName: "check-name", "a check name", "my-check", "string";
    HostRule: "host-rule", "a rule", "pingd > 0", "string";
    ConfigName: "config-name", "a config name", "my-config", "string";
    ConfigRef: "config-reference", "a config reference", "my-config/app.conf", "string";
    Dependency: "dependency", "a service name", "my-service", "string";
    FaultKinds: "fault-kinds", "a kind of fault", "host", "string";
    PoolName: "pool-name", "a pool name", "my-pool", "string";
    SnapshotName: "snapshot-name", "a snapshot name", "before-upgrade", "string";
    VolumeName: "volume-name", "a volume name", "my-volume", "string";
    GroupName: "group-name", "a group name", "my-group", "string";
    HookName: "hook-name", "a hook name", "my-hook", "string";
    MemberName: "member-name", "a service or group/NAME", "my-service", "string";
    HostName: "host-name", "a host name", "my-host", "string";
    Namespace: "namespace", "a namespace", "my-team", "string";
    Owner: "owner", "an owner", "my-repository", "string";
    ReservationKey: "reservation-key", "a reservation key", "my-stack", "string";
    MachineId: "machine-id", "a machine id", "vm-1", "string";
    SizeName: "size-name", "a size name", "m1.small", "string";
    ResourceName: "resource-name", "a resource name", "my-resource", "string";
    SecretName: "secret-name", "a secret name", "my-secret", "string";
    SecretRef: "secret-reference", "a secret reference", "my-secret/password", "string";
    ServiceName: "service-name", "a service name", "my-service", "string";
}

/// Stands for an IP address without a prefix length in a schema.
pub(crate) struct BareAddress;

impl FromStr for BareAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let help = "write one like 192.0.2.254 or 2001:db8::1, and no host name";
        let address = text.parse::<std::net::IpAddr>();
        address.map(|_| Self).map_err(|_| format!("{} is not an address: {help}", quoted(text)))
    }
}

/// Stands for a timestamp in a schema.
pub struct Time;

macro_rules! texts {
    ($($type:ty: $keys:tt;)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($keys)
            }
        }
    )*};
}

texts! {
    Time: {"type": "string", "format": "date-time"};
    HostId: {"type": "string"};
    Boot: {"type": "string"};
}

/// The schema of a spec file's documents, with every subschema inlined.
pub fn spec_schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<crate::Spec>().to_value()
}

const ADDRESS: Format = Format {
    name: "ip-with-prefix",
    what: "an address",
    example: "192.0.2.254/24",
    check: |text| {
        text.parse::<ipnet::IpNet>().map(drop).map_err(|_| {
            format!(
                "{} is not an address with a prefix length: \
                 write one like 192.0.2.50/24 or 2001:db8::50/64",
                quoted(text)
            )
        })
    },
};

pub(crate) fn address(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": ADDRESS.name, "examples": [ADDRESS.example]})
}

pub(crate) fn add_namespace(schema: &mut Schema) {
    let mut namespace = Namespace::json_schema(&mut SchemaGenerator::default());
    namespace.insert("description".into(), "The same as writing `name: NAMESPACE/NAME`.".into());
    if let Some(keys) = schema.get_mut("properties").and_then(|keys| keys.as_object_mut()) {
        keys.insert("namespace".into(), namespace.into());
    }
}
