//! The verifier refuses each kind of fault.

use super::*;
use crate::RuleKind::*;

fn refusal(problem: &Problem, hosts: &[&[u32]]) -> Option<String> {
    check_whole(problem, &hosts.iter().map(|hosts| hosts.to_vec()).collect()).err()
}

#[test]
fn an_instance_must_be_allowed_and_fit() {
    let mut problem = fleet(&[5, 9, 9, 9], vec![new(2, 3), new(1, 3)]);
    problem.pools[0].hosts.pop();
    assert_eq!(refusal(&problem, &[&[0, 1], &[1]]), None);
    assert_eq!(refusal(&problem, &[&[0], &[1]]).unwrap(), "demand 0 has 1 instances");
    assert_eq!(refusal(&problem, &[&[0, 1], &[0]]).unwrap(), "host 0 is overfull");
    assert_eq!(refusal(&problem, &[&[1, 1], &[0]]).unwrap(), "host 1 may not take demand 0");
    assert_eq!(refusal(&problem, &[&[0, 1], &[3]]).unwrap(), "host 3 may not take demand 1");
}

#[test]
fn each_rule_binds_placed_and_fixed_instances_alike() {
    for (kind, good, bad) in
        [(Together, 1, 2), (Apart, 2, 1), (Requires, 1, 2), (Avoids, 2, 1), (Exclusive, 2, 1)]
    {
        let members: &[usize] = if kind == Exclusive { &[0] } else { &[0, 1] };
        for (other, hosts) in [(new(1, 1), &[0][..]), (fixed(&[0]), &[])] {
            let mut problem = fleet(&[9; 4], vec![new(1, 1), other]);
            problem.rules = vec![hard(kind, RACK, members)];
            assert_eq!(refusal(&problem, &[&[good], hosts]), None, "{kind:?}");
            assert_eq!(
                refusal(&problem, &[&[bad], hosts]).unwrap(),
                "rule 0 is broken",
                "{kind:?}"
            );
        }
        let mut problem = fleet(&[9; 4], vec![fixed(&[bad]), fixed(&[0])]);
        problem.rules = vec![hard(kind, RACK, members)];
        assert_eq!(refusal(&problem, &[&[], &[]]), None, "{kind:?} among fixed instances");
    }
}

#[test]
fn apart_parts_siblings_only_if_each_is_a_member() {
    let mut problem = fleet(&[9; 2], vec![new(2, 1)]);
    problem.rules = vec![hard(Apart, RACK, &[0])];
    assert_eq!(refusal(&problem, &[&[0, 1]]).unwrap(), "rule 0 is broken");
    problem.rules[0].members = vec![Member::All(vec![0])];
    assert_eq!(refusal(&problem, &[&[0, 1]]), None);
}

#[test]
fn a_partial_answer_splits_no_tied_set_and_wrongs_nobody() {
    let mut problem = fleet(&[9; 2], vec![on(0, 1), new(1, 1), new(1, 1)]);
    problem.rules = vec![hard(Together, HOST, &[1, 2])];
    let check =
        |answer: [&[u32]; 3]| verify::partial(&problem, &answer.map(<[u32]>::to_vec).into());
    assert_eq!(check([&[0], &[], &[]]), Ok(()));
    assert_eq!(check([&[0], &[1], &[]]).unwrap_err(), "rule 0 is broken");
    assert_eq!(check([&[1], &[], &[]]).unwrap_err(), "demand 0 loses its place for no reason");
}

#[test]
fn each_step_of_a_rebalance_must_be_valid_in_its_turn() {
    let mut problem = fleet(&[5; 4], vec![on(0, 3), on(1, 3), on(3, 1)]);
    problem.rules = vec![hard(Exclusive, HOST, &[2])];
    let check = |steps: &[&[(usize, u32, u32)]]| {
        let step = |moves: &&[_]| {
            moves.iter().map(|&(demand, from, to)| Move { demand, from, to }).collect()
        };
        let plan = Rebalancing { steps: steps.iter().map(step).collect(), finished: true };
        verify::rebalancing(&problem, 2, &plan).err().unwrap_or_default()
    };
    assert_eq!(check(&[&[(1, 1, 2)], &[(0, 0, 1)]]), "");
    assert_eq!(check(&[&[(1, 1, 2), (0, 0, 1)]]), "at step 0, host 1 is overfull");
    assert_eq!(check(&[&[(0, 0, 3)]]), "at step 0, rule 0 is broken");
    assert_eq!(check(&[&[(0, 0, 2)], &[(0, 2, 0)]]), "at step 1, demand 0 cannot move from 2 to 0");
    assert_eq!(check(&[&[(1, 1, 2)], &[(0, 0, 1)], &[(2, 3, 0)]]), "there are more than 2 moves");
}
