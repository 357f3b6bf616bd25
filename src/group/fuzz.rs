//! Fuzz harnesses for server addresses and members' messages. They open no connection.

use super::location::ServerLocation;
use super::message::Message;
use super::roster::Roster;
use super::state::{Seat, State};

/// Parses a server's address. Returns all the text that a message could show of it, as `Err` if it is invalid.
pub fn address(text: &str) -> Result<String, String> {
    ServerLocation::parse(text).map(|location| format!("{} {}", location.settings, location.prefix))
}

/// Feeds messages, each preceded by a length byte, to a leader's roster and then to a member's state.
pub fn messages(mut bytes: &[u8]) {
    let (mut roster, mut state) = (None::<Roster>, State::default());
    while let Some(piece) = bytes.split_off_first().and_then(|&size| bytes.split_off(..usize::from(size))) {
        let Ok(Some((group, message))) = Message::decode(piece) else { continue };
        let (same_group, again) = Message::decode(&message.encode(group)).unwrap().unwrap();
        assert_eq!((same_group, &again), (group, &message));
        match message {
            Message::Join(candidate) if state.seat.is_none() => {
                let roster = roster.get_or_insert_with(|| Roster::new(candidate.clone()));
                roster.admit(candidate);
                assert!(!roster.awaiting().is_empty());
                if let Some(Message::Formed { root, members }) = roster.outcome() {
                    let ids = roster.ids();
                    assert_eq!(members.len(), ids.len());
                    assert!(ids.iter().all(|id| members.iter().any(|(member, _)| member == id)));
                    form(&mut state, root, members);
                }
            }
            Message::Formed { root, members } if state.seat.is_none() => form(&mut state, root, members),
            message if state.seat.is_some() => state.apply(message),
            _ => {}
        }
        assert!(state.left.is_disjoint(&state.dead) && (state.dead.is_empty() || state.failure.is_some()));
        state.others().into_iter().for_each(|rank| _ = state.name_of(rank));
    }
}

fn form(state: &mut State, root: u32, members: Vec<(u64, String)>) {
    let size = members.len() as u32;
    assert!(root < size, "the root is rank {root} of {size}");
    (state.seat, state.members) = (Some(Seat { rank: 0, size, root }), members);
}
