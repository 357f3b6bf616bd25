//! Formatting sets of ranks for error messages.

const MAX_RUNS: usize = 32;

/// `rank 2` or `ranks 0, 3-7`, from ranks in rising order.
pub(super) fn named(ranks: &[u32]) -> String {
    let runs: Vec<_> = ranks.chunk_by(|before, rank| before + 1 == *rank).collect();
    let name = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let list = runs.iter().take(MAX_RUNS).map(name).collect::<Vec<_>>().join(", ");
    match runs.iter().skip(MAX_RUNS).map(|run| run.len()).sum::<usize>() {
        0 if ranks.len() == 1 => format!("rank {list}"),
        0 => format!("ranks {list}"),
        more => format!("ranks {list} and {more} more"),
    }
}

/// `rank 2 is missing`, or the like.
pub(super) fn missing(ranks: &[u32]) -> String {
    format!("{} {} missing", named(ranks), if ranks.len() == 1 { "is" } else { "are" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_joined_and_a_long_list_is_cut() {
        assert_eq!(missing(&[2]), "rank 2 is missing");
        assert_eq!(missing(&[0, 3, 4, 5, 9, 10]), "ranks 0, 3-5, 9-10 are missing");
        assert!(named(&Vec::from_iter((0..200).step_by(2))).ends_with("60, 62 and 68 more"));
    }
}
