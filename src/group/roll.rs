//! The list that a group's gatherer keeps, and what it decides from it.

use std::time::Duration;

use super::message::{Applicant, Message, Token};
use super::ranks;
use crate::sys::Deadline;

/// How long a conflict waits for the members that have yet to come, so that they hear of it too.
const STRAGGLERS: Duration = Duration::from_secs(3);
/// Every member gets the whole list, so a larger group's goes without its members' machines.
const MAX_NAMED: usize = 1024;

pub(super) struct Roll {
    /// In order of arrival. The first is the gatherer.
    members: Vec<Applicant>,
    conflict: Option<(String, Deadline)>,
    largest_size: u32,
}

fn conflict(earlier: &Applicant, later: &Applicant) -> Option<String> {
    let (one, other) = (&earlier.who, &later.who);
    if earlier.size != later.size {
        Some(format!("its size is {} for {one}, but {} for {other}", earlier.size, later.size))
    } else if let Some(rank) = later.rank.filter(|&rank| earlier.rank == Some(rank)) {
        Some(format!("both {one} and {other} asked for rank {rank}"))
    } else {
        (earlier.root && later.root).then(|| format!("both {one} and {other} asked to be the root"))
    }
}

impl Roll {
    pub fn new(gatherer: Applicant) -> Self {
        Self { largest_size: gatherer.size, members: vec![gatherer], conflict: None }
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.members.iter().map(|member| member.token).collect()
    }

    /// How messages name a member.
    pub fn name_of(&self, token: Token) -> Option<String> {
        let Applicant { rank, who, .. } = self.members.iter().find(|member| member.token == token)?;
        Some(rank.map_or_else(|| who.clone(), |rank| format!("rank {rank} ({who})")))
    }

    /// Adds a member, unless it is there already.
    pub fn admit(&mut self, applicant: Applicant) {
        if self.members.iter().any(|member| member.token == applicant.token) {
            return;
        }
        if self.conflict.is_none() {
            let found = self.members.iter().find_map(|member| conflict(member, &applicant));
            self.conflict = found.map(|why| (why, Deadline::after(STRAGGLERS)));
        }
        self.largest_size = self.largest_size.max(applicant.size);
        self.members.push(applicant);
    }

    fn unclaimed_ranks(&self) -> Vec<u32> {
        let mut free: Vec<_> = (0..self.largest_size).map(Some).collect();
        self.members.iter().filter_map(|member| member.rank).for_each(|rank| free[rank as usize] = None);
        free.into_iter().flatten().collect()
    }

    /// Why the group is not complete.
    pub fn awaiting(&self) -> String {
        let (size, unclaimed) = (self.largest_size as usize, self.unclaimed_ranks());
        let count = size.saturating_sub(self.members.len());
        let counted = format!("{count} of its {size} members {} missing", if count == 1 { "is" } else { "are" });
        match &self.conflict {
            Some((why, _)) => why.clone(),
            None if unclaimed.len() == count => ranks::missing(&unclaimed),
            None if unclaimed.len() == size => counted,
            None => format!("{counted}, and nobody has asked for {}", ranks::named(&unclaimed)),
        }
    }

    /// `Formed` or `Failed`, once it is time for either.
    pub fn verdict(&self) -> Option<Message> {
        let all_here = self.members.len() >= self.largest_size as usize;
        if let Some((why, patience)) = &self.conflict {
            return (all_here || patience.passed()).then(|| Message::Failed(why.clone()));
        }
        let mut unclaimed = all_here.then(|| self.unclaimed_ranks())?.into_iter();
        let (mut root, mut members) = (0, vec![(0, String::new()); self.members.len()]);
        for member in &self.members {
            let rank = member.rank.or_else(|| unclaimed.next())?;
            let who = if members.len() <= MAX_NAMED { member.who.clone() } else { String::new() };
            members[rank as usize] = (member.token, who);
            root = if member.root { rank } else { root };
        }
        Some(Message::Formed { root, members })
    }
}
