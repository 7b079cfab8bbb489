//! The verifier refuses each kind of fault, and the search agrees with brute force under it.

use oorandom::Rand32;

use super::check;
use crate::*;

const AMPLE: Limit<'static> = Limit { work: 1 << 30, stop: None };

fn verdict(problem: &Problem, hosts: &[&[u32]]) -> Result<(), String> {
    check(
        problem,
        &Solution {
            hosts: hosts.iter().map(|hosts| hosts.to_vec()).collect(),
            verdict: Verdict::Whole,
        },
    )
}

#[test]
fn the_verifier_refuses_each_kind_of_fault() {
    let demand = |count| Demand { count, needs: vec![3], per_host: 1, ..Demand::default() };
    let mut problem = Problem {
        hosts: [5, 9, 9, 9].map(|free| Host { free: vec![free], tenants: 0 }).into(),
        levels: vec![vec![0, 0, 1, 1]],
        pools: vec![Pool { hosts: vec![0, 1, 2], ranked: false }],
        demands: vec![demand(2), demand(1)],
        rules: Vec::new(),
    };
    assert_eq!(verdict(&problem, &[&[0, 1], &[1]]), Ok(()));
    assert_eq!(verdict(&problem, &[&[0], &[1]]).unwrap_err(), "demand 0 has 1 instances");
    assert_eq!(verdict(&problem, &[&[0, 1], &[0]]).unwrap_err(), "host 0 is overfull");
    assert_eq!(verdict(&problem, &[&[1, 1], &[0]]).unwrap_err(), "host 1 may not take demand 0");
    assert_eq!(verdict(&problem, &[&[0, 1], &[3]]).unwrap_err(), "host 3 may not take demand 1");
    let (near, far): (&[&[u32]], &[&[u32]]) = (&[&[0, 1], &[1]], &[&[0, 1], &[2]]);
    for (kind, members, good, bad) in [
        (RuleKind::Together, vec![Member::Each(0), Member::Each(1)], near, far),
        (RuleKind::Apart, vec![Member::All(vec![0]), Member::Each(1)], far, near),
        (RuleKind::Apart, vec![Member::Each(0)], &[&[0, 2], &[1]], near),
        (RuleKind::Exclusive, vec![Member::Each(1)], far, near),
    ] {
        problem.rules = vec![Rule { kind, level: 0, members }];
        assert_eq!(verdict(&problem, good), Ok(()), "{kind:?}");
        assert_eq!(verdict(&problem, bad).unwrap_err(), "rule 0 is broken", "{kind:?}");
    }
}

fn small_problem(seed: u64) -> Problem {
    let mut random = Rand32::new(seed);
    let mut below = |limit: usize| random.rand_range(0..limit as u32) as usize;
    let (hosts, demands) = (2 + below(3), 1 + below(4));
    let mut problem = Problem {
        hosts: (0..hosts)
            .map(|_| Host { free: vec![4 + 2 * below(2) as u64, 5], tenants: 0 })
            .collect(),
        levels: vec![(0..hosts as u32).collect(), (0..hosts).map(|_| below(2) as u32).collect()],
        pools: [0, 1]
            .map(|first| Pool { hosts: (first..hosts as u32).collect(), ranked: false })
            .into(),
        ..Problem::default()
    };
    for _ in 0..demands {
        let (count, needs) = ([0, 1, 1, 1, 2][below(5)], vec![below(5) as u64, below(4) as u64]);
        let [present, fixed] = [below(count + 1), below(8) / 7]
            .map(|count| (0..count).map(|_| below(hosts) as u32).collect());
        problem.demands.push(Demand {
            count,
            needs,
            pool: below(4) / 3,
            per_host: 1 + below(2),
            present,
            fixed,
        });
    }
    for _ in 0..below(4) {
        let member = |_| match below(3) {
            0 => Member::All((0..demands).filter(|_| below(2) == 0).collect()),
            _ => Member::Each(below(demands)),
        };
        let members = (0..1 + seed as usize % 3).map(member).collect();
        let kind = [RuleKind::Together, RuleKind::Apart, RuleKind::Exclusive][below(3)];
        problem.rules.push(Rule { kind, level: below(2), members });
    }
    problem
}

fn moves(problem: &Problem, answer: &Answer) -> usize {
    let moved = |(demand, hosts): (&Demand, &Vec<u32>)| {
        let mut left = hosts.clone();
        demand
            .present
            .iter()
            .filter(|home| {
                left.iter().position(|host| host == *home).map(|at| left.remove(at)).is_none()
            })
            .count()
    };
    problem.demands.iter().zip(answer).map(moved).sum()
}

/// The fewest moves of any placement, by trying them all.
fn brute_force(problem: &Problem) -> Option<usize> {
    let (hosts, instances) =
        (problem.hosts.len() as u32, problem.demands.iter().map(|it| it.count as u32).sum());
    let valid = (0..hosts.pow(instances)).filter_map(|mut digits| {
        let mut digit = |_| (digits % hosts, digits /= hosts).0;
        let answer = problem
            .demands
            .iter()
            .map(|demand| (0..demand.count).map(&mut digit).collect())
            .collect();
        let solution = Solution { hosts: answer, verdict: Verdict::Whole };
        check(problem, &solution).ok().map(|()| moves(problem, &solution.hosts))
    });
    valid.min()
}

fn only(problem: &Problem, demands: &[usize], rules: &[usize]) -> Problem {
    let mut part = Problem {
        rules: rules.iter().map(|rule| problem.rules[*rule].clone()).collect(),
        ..problem.clone()
    };
    part.demands
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| !demands.contains(index))
        .for_each(|(_, demand)| demand.count = 0);
    part
}

#[test]
fn feasibility_and_minimal_conflicts_agree_with_brute_force() {
    let (mut whole, mut impossible) = (0, 0);
    for seed in 0..1000 {
        let problem = small_problem(seed);
        let solution =
            solve(&problem, AMPLE).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        match (solution.verdict, brute_force(&problem)) {
            (Verdict::Whole, Some(fewest)) => {
                assert!(
                    fewest > 0 || moves(&problem, &solution.hosts) == 0,
                    "seed {seed} moves without need"
                );
                whole += 1;
            }
            (Verdict::Impossible(Conflict { demands, rules, minimal }), None) => {
                assert!(
                    minimal && brute_force(&only(&problem, &demands, &rules)).is_none(),
                    "seed {seed}"
                );
                let without = |all: &[usize], one: &usize| {
                    all.iter().copied().filter(|other| other != one).collect::<Vec<_>>()
                };
                let fewer_demands =
                    demands.iter().map(|one| only(&problem, &without(&demands, one), &rules));
                let fewer_rules =
                    rules.iter().map(|one| only(&problem, &demands, &without(&rules, one)));
                assert!(
                    fewer_demands.chain(fewer_rules).all(|part| brute_force(&part).is_some()),
                    "seed {seed}"
                );
                impossible += 1;
            }
            (verdict, truth) => panic!("seed {seed}: {verdict:?}, but brute force gives {truth:?}"),
        }
    }
    assert!(whole > 200 && impossible > 200, "{whole} whole, {impossible} impossible");
}

#[test]
fn a_spent_limit_is_never_taken_for_a_proof() {
    // Best fit, largest first, misses the packing 5+3+2 and 4+4+2.
    let problem = Problem {
        hosts: vec![Host { free: vec![10], tenants: 0 }; 2],
        pools: vec![Pool { hosts: vec![0, 1], ranked: false }],
        demands: [5, 4, 4, 3, 2, 2]
            .map(|need| Demand { count: 1, needs: vec![need], per_host: 1, ..Demand::default() })
            .into(),
        ..Problem::default()
    };
    let hurried = solve(&problem, Limit { work: 0, stop: None }).unwrap();
    assert_eq!((hurried.verdict, hurried.hosts.concat().len()), (Verdict::Unknown, 5));
    assert_eq!(solve(&problem, AMPLE).unwrap().verdict, Verdict::Whole);
}
