//! Follows the README's path, from a database to a web tier, with the commands of the pages.

use drover_lab::{Cluster, Host, wait_until};

const DATABASE: &str = include_str!("../../../docs/postgresql.md");
const WEB: &str = include_str!("../../../docs/web.md");

fn blocks<'a>(page: &'a str, heading: &str, language: &'a str) -> Vec<&'a str> {
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).expect("it is there");
    let parts = section.split("\n#").next().unwrap().split("```").skip(1).step_by(2);
    parts.filter_map(|block| block.strip_prefix(language)).collect()
}

/// Runs the section's last block. A comment after `curl` is what that must come to print.
#[track_caller]
fn follow(host: &Host, page: &str, heading: &str) {
    let block = blocks(page, heading, "sh\n").pop().unwrap().replace("\\\n", "");
    for line in block.lines() {
        let run = || host.try_run(&format!("cd /run; {line}"));
        if line.starts_with("curl") {
            let wanted = line.split_once("# ").map_or("version", |(_, comment)| comment);
            wait_until(line, || run().stdout.contains(wanted));
        } else {
            println!("$ {line}\n{}", run().output());
        }
    }
}

lab_test!(a_database_and_a_web_tier_run_change_and_fail_over, 5, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    for host in &lab.hosts {
        // What Debian's packages leave on a host.
        host.run("install -d -o postgres /run/postgresql; mkdir /var/{lib,log}/nginx");
    }
    let h1 = lab.host("h1");
    let psql = |host: &Host, query: &str| {
        host.run(&format!("runuser -u postgres -- psql -XAtc '{query}'"))
    };

    cluster.apply(blocks(DATABASE, "Set it up", "yaml\n")[0]);
    psql(cluster.settle_copies("db").0, "create table kept as select 7");
    let boots = lab.host("h2").boots();
    follow(h1, DATABASE, "Fail it over");
    wait_until("h2 has rebooted", || lab.host("h2").boots() > boots);
    assert_eq!(psql(cluster.settle_copies("db").0, "table kept"), "7");

    let example = include_str!("../../../examples/web.yaml");
    h1.run(&format!("mkdir /run/examples; cat >/run/examples/web.yaml <<'END'\n{example}END"));
    for heading in ["Start it", "Upgrade it", "Fail it over"] {
        follow(h1, WEB, heading);
    }
    assert_eq!(cluster.settle("balancer").1.name, "h5");
});
