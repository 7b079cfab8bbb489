//! Replication through a resource's own `commands`.

use crate::harness::*;

/// A copy's data is the file `data-HOST`, which holds its term. A copy without one needs a seed.
const COPY: &str = r#"here=$DROVER_HOST
case $1 in
status)
    term=$(cat data-$here 2>/dev/null)
    role=$(test -e primary-$here && echo primary || echo replica)
    following=$(test -e following-$here && echo true || echo false)
    echo "{\"role\": \"$role\", \"following\": $following${term:+, \"term\": $term, \"offset\": 1}}";;
promote) echo $DROVER_TERM >data-$here; touch primary-$here;;
demote) rm -f primary-$here;;
leave) rm -f following-$here;;
follow) test -e data-$here || exit 4; cp data-$DROVER_PRIMARY data-$here; touch following-$here;;
seed) cp data-$DROVER_PRIMARY data-$here; echo $here from $DROVER_PRIMARY >>seeds;;
esac"#;

/// The service `pair`, with its primary on h1 and a replica on h2.
pub fn pair(site: &Site) -> String {
    let script = site.script("copy.sh", COPY);
    let commands = ["status", "promote", "demote", "leave", "follow", "seed"]
        .map(|verb| format!("{verb}: {}", script.replace(']', &format!(", {verb}]"))));
    format!(
        "{{kind: Service, name: pair, topology: promotable, replicas: 2, placement: {{hosts: [h1, h2]}}, resources:
        [{{name: main, role: promotable, process: {{command: [sleep, '1000']}}, commands: {{{}}}}}]}}",
        commands.join(", ")
    )
}

#[test]
fn scripts_are_seeded_switched_over_and_not_promoted_empty() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    h1.apply(&pair(&site));
    assert_eq!(site.take("seeds"), ["h2 from h1"]);
    h1.ok("move pair --to h2 --yes");
    assert!(site.path("primary-h2").exists() && !site.path("primary-h1").exists());
    assert_eq!([site.read("data-h1"), site.read("data-h2")], ["3\n"; 2]);
    for line in ["restart pair", "host maintenance enter h2"] {
        tells(&h1.ok(&format!("{line} --dry-run")), &["the primary switches over"]);
    }
    tells(&h1.exits(3, "reseed pair --host h2 --yes"), &["h2 has the primary"]);
    h1.ok("reseed pair --host h1 --yes");
    assert_eq!(site.take("seeds"), ["h1 from h2"]);

    h1.ok("stop pair --yes");
    for host in ["h1", "h2"] {
        std::fs::remove_file(site.path(&format!("data-{host}"))).unwrap();
    }
    tells(&h1.exits(1, "start pair"), &["it had data, but no copy has any now"]);
    h1.ok("move pair --to h1 --force --yes");
    assert!(site.path("primary-h1").exists());
}
