//! Checks an answer against the problem's rules alone.

use std::collections::BTreeMap;

use crate::{Answer, Problem};

pub fn check(problem: &Problem, answer: &Answer) -> Result<(), String> {
    if answer.len() != problem.demands.len() {
        return Err("the answer does not match the demands".into());
    }
    let mut used = BTreeMap::<(usize, usize), u128>::new();
    for (index, (demand, hosts)) in problem.demands.iter().zip(answer).enumerate() {
        if hosts.len() > demand.count {
            return Err(format!("demand {index} has too many instances"));
        }
        let mut allowed: BTreeMap<_, _> =
            demand.candidates.iter().map(|c| (c.host, c.limit)).collect();
        for host in hosts {
            match allowed.get_mut(host) {
                Some(left) if *left > 0 => *left -= 1,
                _ => return Err(format!("host {host} may not take demand {index}")),
            }
            for (capacity, need) in demand.needs.iter().enumerate() {
                *used.entry((*host, capacity)).or_default() += u128::from(*need);
            }
        }
    }
    let free = |host: usize, capacity: usize| u128::from(problem.hosts[host].free[capacity]);
    match used.iter().find(|&(&(host, capacity), &used)| used > free(host, capacity)) {
        Some(((host, capacity), _)) => Err(format!("host {host} is over capacity {capacity}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Candidate, Demand, Host};

    #[test]
    fn refuses_each_kind_of_broken_rule() {
        let candidate = |host, limit| Candidate { host, rank: 0, limit, present: 0 };
        let problem = Problem {
            hosts: [5, 9, 9].map(|free| Host { free: vec![free], tenants: 0 }).into(),
            demands: vec![Demand {
                count: 2,
                needs: vec![3],
                candidates: vec![candidate(0, 2), candidate(1, 1)],
            }],
        };
        let verdict = |hosts: &[usize]| check(&problem, &vec![hosts.to_vec()]);
        assert_eq!(verdict(&[0, 1]), Ok(()));
        assert_eq!(verdict(&[0, 0]).unwrap_err(), "host 0 is over capacity 0");
        assert_eq!(verdict(&[1, 1]).unwrap_err(), "host 1 may not take demand 0");
        assert_eq!(verdict(&[2]).unwrap_err(), "host 2 may not take demand 0");
        assert_eq!(verdict(&[0, 1, 0]).unwrap_err(), "demand 0 has too many instances");
    }
}
