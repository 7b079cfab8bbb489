//! Imported CIBs, against the scheduler of a real Pacemaker.

use std::process::Command;

use drover_lab::{FOLDER, run};

use super::on_all;

const LAB: &str = env!("CARGO_MANIFEST_DIR");

lab_test!(generated_cibs_run_what_pacemaker_would, 2, Machines, |lab| {
    let count = std::env::var("DROVER_LAB_CIBS").unwrap_or_else(|_| "2000".into());
    let kept = format!("{LAB}/../target/cibs/{count}");
    let cibs = format!("python3 -B '{LAB}/cibs.py'");
    run(&format!("{cibs} generate '{kept}' {count}; cp -r '{kept}' {FOLDER}/cibs"));
    on_all(lab, |host| {
        let share = if host.name == "h1" { "*[02468]" } else { "*[13579]" };
        // The emulator can reuse its translations only while libraries keep their addresses.
        let simulate = format!("setarch -R {FOLDER}/bin/simulate-cibs {FOLDER}/cibs/{share}");
        let a_while = format!("timeout 120 {simulate} || {{ [ $? = 124 ] && echo more; }}");
        loop {
            let is_unfinished = host.run(&a_while) == "more";
            run(&format!("cp -ru {FOLDER}/cibs/{share} '{kept}'"));
            if !is_unfinished {
                break;
            }
        }
    });
    // This takes longer than `run` waits.
    let compare = format!(r#"{cibs} compare '{kept}' "$DROVER""#);
    assert!(Command::new("sh").args(["-c", &compare]).status().unwrap().success());
});
