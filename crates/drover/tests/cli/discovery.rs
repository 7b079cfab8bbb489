//! Endpoints, and the files that are rendered from them.

use crate::harness::*;

#[test]
fn a_template_follows_its_endpoints_and_each_has_the_port_of_its_own_revision() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let web = |port: u16, replicas: u8| {
        format!(
            "{{kind: Service, name: web, topology: flex, replicas: {replicas}, placement: {{hosts: [h1, h2]}},
            endpoint: {{port: {port}, drain: 0s}}, resources: [{{name: main, process: {{command: [sleep, '{port}']}}}}]}}"
        )
    };
    h1.apply(&web(8080, 1));
    let (list, reload) = (site.path("list"), site.script("reload.sh", "cp list reloaded"));
    h1.apply(&format!(
        "{{kind: Service, name: proxy, resources: [{{name: main, process: {{command: [sleep, '1000']}}, commands: {{reload: {reload}}},
        files: [{{path: {list:?}, endpoints: [web], content: '{{{{ endpoints.web | map(attribute=\"port\") | join(\" \") }}}}'}}]}}]}}"
    ));
    assert_eq!(site.read("list"), "8080");
    h1.apply(&web(8080, 2));
    until("the proxy has taken in both", || site.read("reloaded") == "8080 8080");

    h1.ok("freeze web");
    h1.feed(0, "apply --detach -f -", &web(9090, 2));
    until("the spec is stored", || h1.ok("export").contains("9090"));
    let listed = h1.json("endpoints web");
    let ports = listed["endpoints"].as_array().unwrap().iter().map(|endpoint| &endpoint["port"]);
    assert_eq!(Vec::from_iter(ports), [8080; 2]);
}

#[test]
fn a_configs_data_gets_the_address_only_as_a_template() {
    let site = Site::new();
    let h1 = site.found("");
    let file = |name: &str, keys: &str| {
        format!("{{path: {:?}, content: {{config: c/text}}, {keys}}}", site.path(name))
    };
    let files = format!("  files: [{}, {}]", file("plain", ""), file("filled", "template: true"));
    let config = "{kind: Config, name: c, data: {text: 'at {{ address }}'}}";
    h1.apply(&format!("{config}\n{}{files}", site.service("db", "")));
    assert_eq!(site.read("plain"), "at {{ address }}");
    assert_eq!(site.read("filled"), format!("at {}", site.address(1)));
}
