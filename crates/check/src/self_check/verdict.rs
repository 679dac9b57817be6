//! Chooses the kernel set with which a device fails least.

use std::collections::HashMap;
use std::hash::Hash;

pub(super) struct Verdict {
    pub set: usize,
    /// A failure of the fastest set that this one does not have.
    pub cured: Option<String>,
    /// The cases that fail even so, with their reasons. No two have the same subject.
    pub failures: Vec<(usize, String)>,
}

/// `sets` has the fastest first, and at least one. `subjects` has what each case stands for. `trial`
/// says why a set fails a case, and is asked some things twice.
pub(super) fn reach<S: Eq + Hash, E>(
    sets: &[usize],
    subjects: &[S],
    mut trial: impl FnMut(usize, usize) -> Result<Option<String>, E>,
) -> Result<Verdict, E> {
    // One failure settles a subject, and another of its cases might lose the device.
    let mut settled_by = HashMap::new();
    let mut failures_among = |set, cases: &[usize]| {
        let mut failures = vec![];
        for &case in cases {
            let key = (set, &subjects[case]);
            if settled_by.get(&key).is_none_or(|&other| other == case)
                && let Some(why) = trial(set, case)?
            {
                settled_by.insert(key, case);
                failures.push((case, why));
            }
        }
        Ok(failures)
    };
    let all: Vec<_> = (0..subjects.len()).collect();
    let first_failures = failures_among(sets[0], &all)?;
    let mut best = Verdict {
        set: sets[0],
        cured: None,
        failures: first_failures.clone(),
    };
    for &set in &sets[1..] {
        let failing: Vec<_> = best.failures.iter().map(|&(case, _)| case).collect();
        if failures_among(set, &failing)?.len() == failing.len() {
            continue;
        }
        // Other kernels change too, so nothing is taken on trust.
        let failures = failures_among(set, &all)?;
        if failures.len() < best.failures.len() {
            let fails = |case: usize| {
                let is_same = |&(other, _): &(usize, _)| subjects[other] == subjects[case];
                failures.iter().any(is_same)
            };
            let cured = first_failures.iter().find(|(case, _)| !fails(*case));
            best = Verdict {
                set,
                cured: cured.map(|(_, why)| why.clone()),
                failures,
            };
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(fails: impl Fn(usize, usize) -> bool) -> (usize, Vec<usize>) {
        let trial = |set, case| Ok::<_, ()>(fails(set, case).then(String::new));
        let Verdict {
            set,
            cured,
            failures,
        } = reach(&[0, 1, 2, 3], &[0, 1, 2, 3], trial).unwrap();
        assert_eq!(set != 0, cured.is_some());
        (set, failures.into_iter().map(|(case, _)| case).collect())
    }

    #[test]
    fn only_what_helps_is_given_up() {
        assert_eq!(verdict(|_, _| false), (0, vec![]));
        assert_eq!(verdict(|_, case| case == 2), (0, vec![2]));
        assert_eq!(
            verdict(|set, case| set < 2 && case == 0 || case == 3),
            (2, vec![3])
        );
        assert_eq!(
            verdict(|set, case| [set & 1 == 0, set & 2 == 0, false, false][case]),
            (3, vec![])
        );
    }

    #[test]
    fn a_subject_fails_once_whichever_of_its_cases_shows_it() {
        let mut asked = vec![];
        let trial = |set, case| {
            asked.push((set, case));
            Ok::<_, ()>((set == case).then(String::new))
        };
        let verdict = reach(&[0, 1], &["attention"; 3], trial).unwrap();
        assert_eq!((verdict.set, verdict.failures.len()), (0, 1));
        assert_eq!(asked, [(0, 0), (1, 0), (1, 0), (1, 1)]);
    }

    #[test]
    fn a_plainer_set_that_breaks_more_is_not_taken() {
        assert_eq!(verdict(|set, case| (set == 0) == (case == 0)), (0, vec![0]));
    }
}
