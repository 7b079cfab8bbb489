//! Each file in `scenarios/` is a test, and its snapshot is the timeline that an operator would read.

use drover_core::recording::Stretch;
use drover_model::Span;
use drover_sim::{
    Cue, Fault, Report, Scenario, Step, Target, generate, run, run_recorded, scenario_of, shrink,
};

fn read(text: &str) -> Scenario {
    serde_json::from_value(serde_saphyr::from_str(text).unwrap()).unwrap()
}

#[test]
fn scenarios() {
    insta::glob!("scenarios/*.yaml", |path| {
        let report = run(&read(&std::fs::read_to_string(path).unwrap()));
        // Checked apart from the snapshot, so that accepting new output cannot bless a split brain.
        assert_eq!(report.violations, [], "{}\n{report}", path.display());
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(report.to_string());
        });
    });
}

#[test]
fn a_seed_replays_exactly_and_so_does_its_file() {
    for seed in 0..30 {
        let scenario = generate(seed);
        let report = run(&scenario);
        assert_eq!(report.violations, [], "seed {seed}");
        assert_eq!(run(&read(&scenario.to_yaml())), report, "seed {seed}");
    }
}

#[test]
fn each_recording_replays_to_the_same_decisions_and_becomes_a_scenario() {
    let mut decisions = 0;
    for seed in 0..10 {
        for (host, recorded) in run_recorded(&generate(seed)) {
            for stretch in Stretch::read_all(&recorded.to_text(&host).unwrap()).unwrap() {
                let replay = stretch.replay();
                assert_eq!(replay.differs_at, None, "seed {seed} on {host}");
                decisions += replay.decisions.len();
                if let Some(scenario) = scenario_of(&stretch) {
                    assert_eq!(run(&read(&scenario.to_yaml())).violations, [], "seed {seed}");
                }
            }
        }
    }
    assert!(decisions > 100, "only {decisions} were compared");
}

#[test]
fn a_failure_shrinks_to_the_steps_that_cause_it() {
    // A copy that is started by hand behind Drover's back is a true overlap, with no excuse.
    let short = shrink(read(
        "
        hosts: {h1: control, h2: control, h3: control}
        specs: [{kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}]
        script:
          - {at: 4s, do: kill_daemon, host: h3}
          - {at: 5s, do: start_by_hand, host: h2, service: db}
          - {at: 6s, do: compact_watch}
          - {at: 9s, do: {command: {restart: {service: db}}}}
          - {at: 11s, do: kill_guard}
        until: 20s",
    ));
    assert_eq!(
        short.script.iter().map(|step| step.fault.kind()).collect::<Vec<_>>(),
        ["start_by_hand", "command.restart"]
    );
    assert_eq!(run(&short).violations[0].invariant, "never twice");
}

#[test]
fn jobs_end_alike_whichever_write_their_leader_dies_at() {
    let calm = read(include_str!("scenarios/jobs_of_every_kind.yaml"));
    let endings = |report: &Report| {
        let count =
            |text: &str| report.timeline.iter().filter(|entry| entry.text.contains(text)).count();
        [count("web was rolled back"), count("db is starting on"), count("h2 runs `reboot`")]
    };
    let expected = endings(&run(&calm));
    assert_eq!(expected[0], 1);
    let mut compared = 0;
    for skip in 0.. {
        let crash = Step::new(Span::millis(900), Fault::KillDaemon);
        let mut scenario = calm.clone();
        scenario.script.push(Step {
            when: Some(Cue::Commit),
            skip,
            host: Some(Target::Actor),
            ..crash
        });
        let report = run(&scenario);
        assert_eq!(report.violations, [], "write {skip}\n{report}");
        // Commands that are sent during an election reach the queue in any order.
        let at = |text: &str| report.timeline.iter().position(|entry| entry.text.starts_with(text));
        if at("kill daemon") > at("steer") && at("job 4 (") < at("kill daemon") {
            assert_eq!(endings(&report), expected, "write {skip}\n{report}");
            compared += 1;
        }
        if !report.faults.contains_key("kill_daemon") {
            return assert!(compared > 40, "only {compared} of {skip} writes were compared");
        }
    }
}

#[test]
fn a_failover_waits_for_no_first_starts() {
    let new = |number| format!("{{kind: Service, name: s{number}, placement: {{hosts: [h1]}}}}");
    let specs: Vec<_> = (0..600).map(new).collect();
    let report = run(&read(&format!(
        "
        hosts: {{h1: control, h2: agent, h3: agent}}
        specs:
          - kind: Service
            name: z-db
            placement: {{hosts: [h2, h3]}}
            status: {{hosts: [h2]}}
            resources: [{{name: main, process: {{command: [serve]}}}}]
        script:
          - {{at: 1s, do: power_off, host: h2}}
          - {{at: 5s, do: {{command: {{apply: {{specs: [{}]}}}}}}}}
          - {{at: 5010ms, do: {{command: {{fence: {{host: h2, confirm: true}}}}}}}}
        until: 6s",
        specs.join(", ")
    )));
    assert_eq!(report.violations, []);
    let since_apply = report.timeline.iter().skip_while(|entry| entry.seconds < 5.0);
    let starts = since_apply.filter(|entry| entry.text.contains(" is starting on "));
    let starts: Vec<_> = starts.map(|entry| entry.text.starts_with("z-db")).collect();
    assert_eq!(starts.len(), 601, "{report}");
    let earlier = starts.iter().position(|is_failover| *is_failover);
    assert!(earlier.is_some_and(|earlier| earlier < 100), "{earlier:?} starts came first");
}
