//! `rebalance`: the verifier replays each plan, and these tests see that it is worth making.

use super::*;
use crate::RuleKind::*;

/// The problem once the plan is carried out.
fn after(problem: &Problem, plan: &Rebalancing) -> Problem {
    let mut after = problem.clone();
    for step in plan.steps.iter().flatten() {
        let present = &mut after.demands[step.demand].present;
        *present.iter_mut().find(|host| **host == step.from).unwrap() = step.to;
    }
    after
}

fn present(problem: &Problem) -> Answer {
    problem.demands.iter().map(|demand| demand.present.clone()).collect()
}

fn balanced(problem: &Problem) -> Answer {
    let plan = rebalance(problem, usize::MAX, AMPLE).unwrap();
    assert!(plan.finished);
    present(&after(problem, &plan))
}

#[test]
fn a_plan_keeps_what_held_and_a_second_run_moves_nothing() {
    let mut mended = 0;
    let mut evened = 0;
    for seed in 0..SEEDS {
        let mut problem = small_problem(seed);
        let mut below = dice(!seed);
        for demand in &mut problem.demands {
            demand.present.resize_with(demand.count, || below(problem.hosts.len()) as u32);
        }
        let most = if seed % 4 == 0 { 1 } else { usize::MAX };
        let plan =
            rebalance(&problem, most, AMPLE).unwrap_or_else(|text| panic!("seed {seed}: {text}"));
        let end = after(&problem, &plan);
        let [was_valid, is_valid] =
            [&problem, &end].map(|problem| check_whole(problem, &present(problem)).is_ok());
        assert!(is_valid || !was_valid, "seed {seed}");
        if plan.finished {
            let again = rebalance(&end, usize::MAX, AMPLE).unwrap();
            assert_eq!(again, Rebalancing { steps: Vec::new(), finished: true }, "seed {seed}");
        }
        mended += usize::from(is_valid && !was_valid);
        evened += usize::from(was_valid && !plan.steps.is_empty());
    }
    assert!(mended > 100 && evened > 50, "{mended} mended, {evened} evened");
}

#[test]
fn empty_hosts_get_their_share_by_size() {
    let problem = fleet(&[100, 100, 200], (0..8).map(|_| on(0, 10)).collect());
    let hosts = balanced(&problem).concat();
    assert_eq!(
        [0, 1, 2].map(|wanted| hosts.iter().filter(|host| **host == wanted).count()),
        [2, 2, 4]
    );
}

#[test]
fn an_uneven_fleet_ends_even_and_stays_so() {
    for (seed, hosts) in [(1, 20), (2, 20), (3, 150)] {
        let mut below = dice(seed);
        let demands = (0..hosts * 8).map(|_| on(below(hosts * 3 / 4) as u32, 1 + below(8) as u64));
        let problem = fleet(&vec![100; hosts], demands.collect());
        let plan = rebalance(&problem, usize::MAX, AMPLE).unwrap();
        let end = after(&problem, &plan);
        let mut used = vec![0u64; hosts];
        end.demands.iter().for_each(|demand| used[demand.present[0] as usize] += demand.needs[0]);
        used.sort_unstable();
        assert!(plan.finished && used[hosts - 1] - used[0] <= 6, "seed {seed}: {used:?}");
        assert!(rebalance(&end, usize::MAX, AMPLE).unwrap().steps.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_bound_on_moves_is_spent_on_mending_first() {
    let mut problem = fleet(&[100; 3], vec![on(0, 40), on(0, 40), on(1, 1)]);
    confine(&mut problem, 2, &[2]);
    let steps = vec![vec![Move { demand: 2, from: 1, to: 2 }]];
    assert_eq!(rebalance(&problem, 1, AMPLE).unwrap(), Rebalancing { steps, finished: false });
}

#[test]
fn an_anchored_instance_moves_only_for_a_rule() {
    let mut problem = fleet(&[10; 2], vec![Demand { anchored: true, ..on(0, 4) }; 2]);
    assert_eq!(balanced(&problem), [[0], [0]]);
    problem.rules = vec![soft(1, Avoids, HOST, &[1, 0])];
    assert_eq!(balanced(&problem), [[0], [1]]);
}

#[test]
fn a_negligible_gain_moves_nothing() {
    assert_eq!(balanced(&fleet(&[100_000; 2], vec![on(0, 1); 2])), [[0], [0]]);
}

#[test]
fn a_tied_set_changes_racks_in_one_step() {
    let mut problem = fleet(&[5; 4], vec![on(0, 4), on(1, 4)]);
    confine(&mut problem, 0, &[2, 3]);
    problem.rules = vec![hard(Together, RACK, &[0, 1])];
    let plan = rebalance(&problem, 9, AMPLE).unwrap();
    assert_eq!(plan.steps.iter().map(Vec::len).collect::<Vec<_>>(), [2]);
}

#[test]
fn others_make_room_for_one_that_must_move() {
    let mut problem = fleet(&[6; 3], vec![on(0, 6), on(1, 3), on(2, 3)]);
    (0..3).for_each(|demand| confine(&mut problem, demand, &[1, 2]));
    assert_eq!(balanced(&problem), [[1], [2], [2]]);
}
