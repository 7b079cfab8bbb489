//! What the core learns from resources: their volumes and their programs.

use drover_model::{Driver, Medium, Program, Resource, Spec, Specs, Storage};

use crate::{check, read};

const SPECS: &str = "
- {kind: Pool, name: local, loop: /srv/images}
- {kind: Pool, name: san, devices: [/dev/a, /dev/b, /dev/c], shared: true}
- {kind: Volume, name: shop/logs, pool: local, size: 1GiB}
- {kind: Volume, name: data, pool: san, devices: [/dev/c, /dev/a]}
- {kind: Volume, name: spare, pool: san, devices: [/dev/b]}
- kind: Service
  name: db
  resources:
    - {name: logs, volume: {name: shop/logs, mount: '/logs/{instance}'}}
    - {name: data, volume: {name: data, mount: /data}}
";

fn specs(text: &str) -> Specs {
    read(text).unwrap().specs.into_iter().collect()
}

fn tailored(specs: &Specs, number: u32) -> Vec<Resource> {
    let service = specs.services.values().next().unwrap();
    specs.render(service, &service.name.instance(number), &"h1".parse().unwrap(), None)
}

#[test]
fn each_instance_gets_storage_under_names_that_never_change() {
    let resources = tailored(&specs(SPECS), 1);
    let [Driver::Volume(logs), Driver::Volume(data)] =
        [0, 1].map(|position| &resources[position].driver)
    else {
        panic!("both should be volumes")
    };
    assert_eq!(logs.mount.to_str(), Some("/logs/1"));
    let logs = logs.backing.as_ref().unwrap();
    let data = data.backing.as_ref().unwrap();
    assert_eq!(
        logs.medium,
        Medium::Image { path: "/srv/images/shop+logs+1.img".into(), bytes: 1 << 30 }
    );
    assert_eq!(data.medium, Medium::Device("/dev/a".into()));
    assert_eq!(data.uuid, "a462a100-edce-6bcf-b952-d086237aff4d");
    let storage: Vec<_> = resources.iter().map(Resource::provisions).collect();
    assert_eq!(storage, [Some(Storage::Local), Some(Storage::Shared)]);
}

#[test]
fn what_drover_fills_in_is_refused_from_the_api() {
    let specs = specs(SPECS);
    let mut service = specs.services.values().next().unwrap().clone();
    service.resources = tailored(&specs, 0).into();
    let copy = r#"{"name": "copy", "sync": {"path": "/a", "peers": [["h2", "192.0.2.2"]]}}"#;
    service.resources.push(serde_json::from_str(copy).unwrap());
    let said: Vec<_> =
        Spec::Service(service).validation_errors().into_iter().map(|error| error.message).collect();
    let [backing, peers] = ["backing", "peers"].map(|key| format!("only Drover writes `{key}`"));
    assert_eq!(said, [&*backing, &backing, &peers]);
}

#[test]
fn claims_list_every_volume() {
    let claims = specs(SPECS).volume_claims();
    let rows: Vec<_> = (claims.iter())
        .map(|volume_claim| {
            (
                volume_claim.volume.as_str(),
                volume_claim.pool.as_str(),
                volume_claim.service.as_ref().map(AsRef::as_ref),
            )
        })
        .collect();
    let db = Some("db");
    assert_eq!(rows, [("data", "san", db), ("shop/logs", "local", db), ("spare", "san", None)]);
}

#[test]
fn a_host_needs_no_program_that_the_service_brings_itself() {
    let specs = specs(
        "kind: Service
name: a
resources:
  - {name: a, process: {command: [/bin/first]}}
  - {name: b, process: {command: ['/opt/{host}/run']}}
  - {name: c, container: {image: x, engine: docker}}
  - {name: d, task: {command: [guest]}, inside: c}
  - {name: e, script: {lsb: /mounted/by/now}}
  - {name: f, sync: {path: /srv}}
  - {name: g, task: {command: [installed]}, commands: {provision: [install]}}",
    );
    let needed: Vec<_> =
        Program::needed_by(&specs.services.values().next().unwrap().resources).collect();
    assert_eq!(needed, ["/bin/first", "docker", "rsync"].map(|text| Program::Command(text.into())));
}

#[test]
fn the_manuals_examples_load() {
    for page in
        [include_str!("../../../../docs/drivers.md"), include_str!("../../../../docs/volumes.md")]
    {
        let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        let examples = blocks.collect::<Vec<_>>().join("---\n");
        assert!(!examples.is_empty());
        assert_eq!(check(examples), "");
    }
}
