//! What members publish to each other. The format's version is in the channels' names.

use super::limits::MAX_SIZE;
use crate::sys::fallible::{self, AllocationFailed};

/// A random number that identifies one connection of one member.
pub(super) type MemberId = u64;
/// A group's id, which is the id of its leader.
pub(super) type GroupId = MemberId;

/// What a process says about itself in its join request.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MemberInfo {
    pub id: MemberId,
    pub size: u32,
    pub rank: Option<u32>,
    pub root: bool,
    /// Its process and machine, for people to read.
    pub who: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    /// A join request, on the rendezvous channel. It carries the id of the group whose channel the candidate has
    /// subscribed to, if any.
    Join(MemberInfo),
    /// To one candidate: subscribe to this group's channel, and repeat the request.
    Invited,
    /// To one candidate: it is now in the roster.
    Admitted,
    /// Who is still missing.
    Awaiting(String),
    /// Every member is there. They are listed by rank.
    Formed { root: u32, members: Vec<(MemberId, String)> },
    /// The group has ended, for this reason.
    Failed(String),
    /// A member has left the group.
    Left(MemberId),
    /// These members' connections have ended. One that left cleanly has published `Left` before this.
    Gone(Vec<MemberId>),
    /// The root's bytes for a broadcast, ahead of its `Passed`.
    Payload { step: u64, bytes: Vec<u8> },
    /// Everyone has arrived at this barrier or broadcast.
    Passed(u64),
    /// The key with this hash has a value.
    Set(u64),
}

const NO_RANK: u64 = u64::MAX;
/// Enough for a `Payload` without its bytes.
const USUAL_BYTES: usize = 32;

/// A message is a list of fields: numbers of 8 bytes, and bytes that follow their count.
struct MessageWriter(Vec<u8>);

impl MessageWriter {
    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.0.extend_from_slice(&number.into().to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).0.extend_from_slice(bytes.as_ref());
        self
    }
}

struct MessageReader<'a>(&'a [u8]);

impl<'a> MessageReader<'a> {
    fn number(&mut self) -> Option<u64> {
        self.0.split_off(..8)?.try_into().ok().map(u64::from_le_bytes)
    }

    fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let size = self.small()? as usize;
        self.0.split_off(..size)
    }

    fn text(&mut self) -> Option<String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    fn rest<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(self))).collect()
    }
}

impl Message {
    pub fn encode(&self, group: GroupId) -> Vec<u8> {
        self.encode_into(Vec::with_capacity(USUAL_BYTES), group)
    }

    /// As `encode`, with fallible allocation, since the caller chooses the size of a `Payload`.
    pub fn try_encode(&self, group: GroupId) -> Result<Vec<u8>, AllocationFailed> {
        let payload = if let Self::Payload { bytes, .. } = self { bytes.len() } else { 0 };
        Ok(self.encode_into(fallible::with_capacity(USUAL_BYTES + payload)?, group))
    }

    fn encode_into(&self, buffer: Vec<u8>, group: GroupId) -> Vec<u8> {
        let mut writer = MessageWriter(buffer);
        let to = writer.number(group);
        match self {
            Self::Join(MemberInfo { id, size, rank, root, who }) => {
                to.number(b'K').number(*id).number(*size).number(rank.map_or(NO_RANK, u64::from));
                to.number(*root).bytes(who)
            }
            Self::Invited => to.number(b'I'),
            Self::Admitted => to.number(b'A'),
            Self::Awaiting(missing) => to.number(b'W').bytes(missing),
            Self::Formed { root, members } => {
                members.iter().fold(to.number(b'F').number(*root), |to, (id, who)| to.number(*id).bytes(who))
            }
            Self::Failed(why) => to.number(b'X').bytes(why),
            Self::Left(id) => to.number(b'L').number(*id),
            Self::Gone(ids) => ids.iter().fold(to.number(b'G'), |to, id| to.number(*id)),
            Self::Payload { step, bytes } => to.number(b'O').number(*step).bytes(bytes),
            Self::Passed(step) => to.number(b'P').number(*step),
            Self::Set(key) => to.number(b'S').number(*key),
        };
        writer.0
    }

    /// The message with its group, or `None` for bytes that are not one.
    pub fn decode(bytes: &[u8]) -> Result<Option<(GroupId, Self)>, AllocationFailed> {
        let mut copied = Ok(());
        let read =
            Self::read(bytes, |payload| fallible::copy_of(payload).map_err(|failure| copied = Err(failure)).ok());
        copied.map(|()| read)
    }

    fn read(bytes: &[u8], copy: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Option<(GroupId, Self)> {
        let from = &mut MessageReader(bytes);
        let group = from.number()?;
        let message = match u8::try_from(from.number()?).ok()? {
            b'K' => {
                let (id, size, rank) = (from.number()?, from.small()?, from.number()?.try_into().ok());
                let is_valid = (1..=MAX_SIZE).contains(&size) && rank.is_none_or(|rank| rank < size);
                let info = MemberInfo { id, size, rank, root: from.number()? != 0, who: from.text()? };
                is_valid.then_some(Self::Join(info))?
            }
            b'I' => Self::Invited,
            b'A' => Self::Admitted,
            b'W' => Self::Awaiting(from.text()?),
            b'F' => {
                let (root, members) = (from.small()?, from.rest(|from| from.number().zip(from.text()))?);
                ((root as usize) < members.len()).then_some(Self::Formed { root, members })?
            }
            b'X' => Self::Failed(from.text()?),
            b'L' => Self::Left(from.number()?),
            b'G' => Self::Gone(from.rest(MessageReader::number)?),
            b'O' => Self::Payload { step: from.number()?, bytes: copy(from.bytes()?)? },
            b'P' => Self::Passed(from.number()?),
            b'S' => Self::Set(from.number()?),
            _ => return None,
        };
        from.0.is_empty().then_some((group, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_reads_back_as_itself_and_a_part_of_it_does_not() {
        for message in [
            Message::Join(MemberInfo { id: 1, size: 3, rank: None, root: true, who: "é".into() }),
            Message::Join(MemberInfo { id: 1, size: 3, rank: Some(2), root: false, who: String::new() }),
            Message::Formed { root: 1, members: vec![(5, "a".into()), (6, String::new())] },
            Message::Gone(vec![1, u64::MAX]),
            Message::Payload { step: 2, bytes: vec![0; 9] },
        ] {
            let bytes = message.encode(7);
            let whole = Ok(Some((7, message)));
            assert_eq!(Message::decode(&bytes), whole);
            assert!((0..bytes.len()).all(|cut| Message::decode(&bytes[..cut]) != whole));
        }
    }
}
