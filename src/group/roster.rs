//! The leader's roster of admitted members. It detects conflicts between them, and assigns their ranks.

use std::time::Duration;

use super::message::{MemberId, MemberInfo, Message};
use super::ranks;
use crate::sys::Deadline;

/// How long the leader delays reporting a conflict, so that members that arrive late learn of it too.
const CONFLICT_DELAY: Duration = Duration::from_secs(3);
/// Every member receives the whole roster, so above this size it omits their process and host names.
const MAX_NAMED: usize = 1024;

pub(super) struct Roster {
    /// In order of arrival. The first is the leader.
    members: Vec<MemberInfo>,
    conflict: Option<(String, Deadline)>,
    largest_size: u32,
}

fn conflict(earlier: &MemberInfo, later: &MemberInfo) -> Option<String> {
    let (one, other) = (&earlier.who, &later.who);
    if earlier.size != later.size {
        Some(format!("its size is {} for {one}, but {} for {other}", earlier.size, later.size))
    } else if let Some(rank) = later.rank.filter(|&rank| earlier.rank == Some(rank)) {
        Some(format!("both {one} and {other} asked for rank {rank}"))
    } else {
        (earlier.root && later.root).then(|| format!("both {one} and {other} asked to be the root"))
    }
}

impl Roster {
    pub fn new(leader: MemberInfo) -> Self {
        Self { largest_size: leader.size, members: vec![leader], conflict: None }
    }

    pub fn ids(&self) -> Vec<MemberId> {
        self.members.iter().map(|member| member.id).collect()
    }

    /// How messages name a member.
    pub fn name_of(&self, id: MemberId) -> Option<String> {
        let MemberInfo { rank, who, .. } = self.members.iter().find(|member| member.id == id)?;
        Some(rank.map_or_else(|| who.clone(), |rank| format!("rank {rank} ({who})")))
    }

    /// Adds a member, unless it is there already.
    pub fn admit(&mut self, candidate: MemberInfo) {
        if self.members.iter().any(|member| member.id == candidate.id) {
            return;
        }
        if self.conflict.is_none() {
            let found = self.members.iter().find_map(|member| conflict(member, &candidate));
            self.conflict = found.map(|why| (why, Deadline::after(CONFLICT_DELAY)));
        }
        self.largest_size = self.largest_size.max(candidate.size);
        self.members.push(candidate);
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

    /// `Formed` or `Failed`, or `None` while the leader should go on waiting.
    pub fn outcome(&self) -> Option<Message> {
        let all_here = self.members.len() >= self.largest_size as usize;
        if let Some((why, deadline)) = &self.conflict {
            return (all_here || deadline.passed()).then(|| Message::Failed(why.clone()));
        }
        let mut unclaimed = all_here.then(|| self.unclaimed_ranks())?.into_iter();
        let (mut root, mut members) = (0, vec![(0, String::new()); self.members.len()]);
        for member in &self.members {
            let rank = member.rank.or_else(|| unclaimed.next())?;
            let who = if members.len() <= MAX_NAMED { member.who.clone() } else { String::new() };
            members[rank as usize] = (member.id, who);
            root = if member.root { rank } else { root };
        }
        Some(Message::Formed { root, members })
    }
}
