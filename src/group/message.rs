//! What members publish to each other. The format's version is in the channels' names.

use crate::sys::fallible::{self, AllocationFailed};

/// A random number that names one connection of one member. A group's id is the token of the member that gathered it.
pub(super) type Token = u64;

/// What a process says of itself when it asks to be let in.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Applicant {
    pub token: Token,
    pub size: u32,
    pub rank: Option<u32>,
    pub root: bool,
    /// Its process and machine, for people to read.
    pub who: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Message {
    /// At the door. Its group is the one whose channel the applicant hears already, if any.
    Knock(Applicant),
    /// To one applicant: listen to this group's channel, and knock again.
    Invited,
    /// To one applicant: it counts as a member.
    Admitted,
    /// Who is still missing.
    Awaiting(String),
    /// Every member is there. They are listed by rank.
    Formed { root: u32, members: Vec<(Token, String)> },
    /// The group has ended, for this reason.
    Failed(String),
    /// A member's goodbye.
    Left(Token),
    /// The server no longer has these members' connections. Those who said goodbye did so earlier in the channel.
    Gone(Vec<Token>),
    /// The root's bytes for a broadcast, ahead of its `Passed`.
    Offer { step: u64, bytes: Vec<u8> },
    /// Everyone has arrived at this barrier or broadcast.
    Passed(u64),
    /// The key with this hash has a value.
    Set(u64),
}

const NO_RANK: u64 = u64::MAX;
/// Enough for all of an offer but its bytes.
const USUAL_BYTES: usize = 32;

/// A message is a list of fields: numbers of 8 bytes, and bytes that follow their count.
struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.0.extend_from_slice(&number.into().to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).0.extend_from_slice(bytes.as_ref());
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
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
    pub fn encode(&self, group: Token) -> Vec<u8> {
        self.encode_into(Vec::with_capacity(USUAL_BYTES), group)
    }

    /// As `encode`, for a message that may be an offer, whose size is the caller's.
    pub fn try_encode(&self, group: Token) -> Result<Vec<u8>, AllocationFailed> {
        let offered = if let Self::Offer { bytes, .. } = self { bytes.len() } else { 0 };
        Ok(self.encode_into(fallible::with_capacity(USUAL_BYTES + offered)?, group))
    }

    fn encode_into(&self, buffer: Vec<u8>, group: Token) -> Vec<u8> {
        let mut writer = Writer(buffer);
        let to = writer.number(group);
        match self {
            Self::Knock(Applicant { token, size, rank, root, who }) => {
                to.number(b'K').number(*token).number(*size).number(rank.map_or(NO_RANK, u64::from));
                to.number(*root).bytes(who)
            }
            Self::Invited => to.number(b'I'),
            Self::Admitted => to.number(b'A'),
            Self::Awaiting(missing) => to.number(b'W').bytes(missing),
            Self::Formed { root, members } => {
                members.iter().fold(to.number(b'F').number(*root), |to, (token, who)| to.number(*token).bytes(who))
            }
            Self::Failed(why) => to.number(b'X').bytes(why),
            Self::Left(token) => to.number(b'L').number(*token),
            Self::Gone(tokens) => tokens.iter().fold(to.number(b'G'), |to, token| to.number(*token)),
            Self::Offer { step, bytes } => to.number(b'O').number(*step).bytes(bytes),
            Self::Passed(step) => to.number(b'P').number(*step),
            Self::Set(key) => to.number(b'S').number(*key),
        };
        writer.0
    }

    /// The message with its group, or `None` for bytes that are not one.
    pub fn decode(bytes: &[u8]) -> Result<Option<(Token, Self)>, AllocationFailed> {
        let mut copied = Ok(());
        let read =
            Self::read(bytes, |offered| fallible::copy_of(offered).map_err(|refusal| copied = Err(refusal)).ok());
        copied.map(|()| read)
    }

    fn read(bytes: &[u8], copy: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Option<(Token, Self)> {
        let from = &mut Reader(bytes);
        let group = from.number()?;
        let message = match u8::try_from(from.number()?).ok()? {
            b'K' => {
                let (token, size, rank) = (from.number()?, from.small()?, from.number()?.try_into().ok());
                let sound = (1..=super::MAX_SIZE).contains(&size) && rank.is_none_or(|rank| rank < size);
                let applicant = Applicant { token, size, rank, root: from.number()? != 0, who: from.text()? };
                sound.then_some(Self::Knock(applicant))?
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
            b'G' => Self::Gone(from.rest(Reader::number)?),
            b'O' => Self::Offer { step: from.number()?, bytes: copy(from.bytes()?)? },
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
            Message::Knock(Applicant { token: 1, size: 3, rank: None, root: true, who: "é".into() }),
            Message::Knock(Applicant { token: 1, size: 3, rank: Some(2), root: false, who: String::new() }),
            Message::Formed { root: 1, members: vec![(5, "a".into()), (6, String::new())] },
            Message::Gone(vec![1, u64::MAX]),
            Message::Offer { step: 2, bytes: vec![0; 9] },
        ] {
            let bytes = message.encode(7);
            let whole = Ok(Some((7, message)));
            assert_eq!(Message::decode(&bytes), whole);
            assert!((0..bytes.len()).all(|cut| Message::decode(&bytes[..cut]) != whole));
        }
    }
}
