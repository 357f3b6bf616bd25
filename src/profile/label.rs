//! An event's label, encoded as bytes: its kind, and then fields, each a tag, a key and a value.

use std::borrow::Cow;
use std::fmt::{self, Write};

use crate::abi::STOKER_PROFILE_MAX_TEXT;

/// Fields that would make a label longer are left out.
pub(super) const MAX_BYTES: usize = 4096;
const ELLIPSIS: &[u8] = "…".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventKind {
    Span,
    DeviceSpan,
    Counter,
    TrackName,
}

/// The first field's key is the name that the call site gave.
const SITE: u8 = 0;
const NAME: u8 = 1;
const TEXT: u8 = 2;
const NUMBER: u8 = 3;

/// An event's name and arguments. Text is cut after 1,024 bytes, and need not be UTF-8.
#[derive(Default)]
pub struct Label(pub(super) Vec<u8>);

/// An argument's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// Bytes that were not UTF-8 are replaced.
    Text(Cow<'a, str>),
    /// It is finite.
    Number(f64),
}

/// Takes text until it has one byte too many, which is enough to tell that it must be cut.
struct Bounded<'a>(&'a mut Vec<u8>, usize);

impl Bounded<'_> {
    #[inline]
    fn push(&mut self, bytes: &[u8]) -> fmt::Result {
        let space = self.1 + 1 - self.0.len();
        self.0.extend_from_slice(&bytes[..bytes.len().min(space)]);
        if bytes.len() < space { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Write for Bounded<'_> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes())
    }
}

impl Label {
    #[inline]
    pub(super) fn begin(&mut self, kind: EventKind, site: &str) {
        self.0.push(kind as u8);
        self.field(SITE, site, |_| Ok(()));
    }

    /// Shows this in place of the call site's name, which still gives the category.
    #[inline]
    pub fn name(&mut self, name: impl fmt::Display) -> &mut Self {
        self.field(NAME, "", |value| write!(value, "{name}"))
    }

    /// As `name`, without the cost of formatting.
    #[inline]
    pub fn name_bytes(&mut self, name: &[u8]) -> &mut Self {
        self.field(NAME, "", |value| value.push(name))
    }

    /// Adds an argument.
    #[inline]
    pub fn text(&mut self, key: &'static str, text: impl fmt::Display) -> &mut Self {
        self.field(TEXT, key, |value| write!(value, "{text}"))
    }

    /// As `text`, without the cost of formatting.
    #[inline]
    pub fn text_bytes(&mut self, key: &'static str, text: &[u8]) -> &mut Self {
        self.field(TEXT, key, |value| value.push(text))
    }

    /// Adds an argument, which is exact up to 2^53.
    #[inline]
    pub fn number(&mut self, key: &'static str, number: u64) -> &mut Self {
        self.real(key, number as f64)
    }

    /// Adds an argument, unless it is infinite or not a number, which JSON cannot say.
    #[inline]
    pub fn real(&mut self, key: &'static str, number: f64) -> &mut Self {
        if number.is_finite() { self.field(NUMBER, key, |value| value.push(&number.to_ne_bytes())) } else { self }
    }

    #[inline]
    fn field(&mut self, tag: u8, key: &str, write: impl FnOnce(&mut Bounded<'_>) -> fmt::Result) -> &mut Self {
        let (bytes, key) = (&mut self.0, &key.as_bytes()[..key.len().min(u8::MAX.into())]);
        let field = bytes.len();
        bytes.extend_from_slice(&[0; 4]);
        bytes.extend_from_slice(key);
        let value = bytes.len();
        let limit = value + STOKER_PROFILE_MAX_TEXT;
        let _ = write(&mut Bounded(bytes, limit));
        if bytes.len() > limit {
            let starts_a_character = |&at: &usize| bytes[at] & 0xc0 != 0x80;
            bytes.truncate((limit - 3..=limit).rfind(starts_a_character).unwrap_or(limit));
            bytes.extend_from_slice(ELLIPSIS);
        }
        let head = field_head(tag, key, &bytes[value..]);
        bytes[field..field + 4].copy_from_slice(&head);
        if bytes.len() > MAX_BYTES {
            bytes.truncate(field);
        }
        self
    }
}

/// The name and detail of a span that the host opened.
#[derive(Clone, Copy)]
pub(super) struct HostTexts<'a> {
    pub name: &'a [u8],
    pub detail: Option<&'a [u8]>,
}

pub(super) const HOST_SITE: &str = "host";
const DETAIL_KEY: &str = "detail";
/// Where the name's field starts in a label of the host's.
const HOST_NAME_FIELD: usize = 1 + 4 + HOST_SITE.len();

/// What comes before a field's key.
#[inline(always)]
fn field_head(tag: u8, key: &[u8], value: &[u8]) -> [u8; 4] {
    let [low, high] = (value.len() as u16).to_ne_bytes();
    [tag, key.len() as u8, low, high]
}

#[inline(always)]
fn write_field(to: &mut Vec<u8>, tag: u8, key: &str, value: &[u8]) {
    to.extend_from_slice(&field_head(tag, key.as_bytes(), value));
    to.extend_from_slice(key.as_bytes());
    to.extend_from_slice(value);
}

impl HostTexts<'_> {
    pub fn describe(self, label: &mut Label) -> &mut Label {
        label.name_bytes(self.name);
        if let Some(detail) = self.detail { label.text_bytes(DETAIL_KEY, detail) } else { label }
    }

    /// The size of their label, unless one must be cut, which takes `describe`.
    #[inline(always)]
    pub fn size(self) -> Option<usize> {
        let detail = self.detail.map_or(0, |detail| 4 + DETAIL_KEY.len() + detail.len());
        let longest = self.name.len().max(self.detail.map_or(0, <[u8]>::len));
        (longest <= STOKER_PROFILE_MAX_TEXT).then_some(HOST_NAME_FIELD + 4 + self.name.len() + detail)
    }

    /// Appends those `size` bytes.
    #[inline(always)]
    pub fn write(self, to: &mut Vec<u8>) {
        to.push(EventKind::Span as u8);
        write_field(to, SITE, HOST_SITE, b"");
        write_field(to, NAME, "", self.name);
        if let Some(detail) = self.detail {
            write_field(to, TEXT, DETAIL_KEY, detail);
        }
    }

    /// Whether a label that `write` produced has the same texts as these, whose own label would have `size` bytes.
    #[inline(always)]
    pub fn matches(self, size: usize, EncodedLabel(label): EncodedLabel<'_>) -> bool {
        let name = label[HOST_NAME_FIELD..].strip_prefix(&field_head(NAME, b"", self.name));
        label.len() == size
            && name.is_some_and(|name| name.starts_with(self.name))
            && self.detail.is_none_or(|detail| label.ends_with(detail))
    }
}

/// The bytes of a finished [`Label`].
#[derive(Clone, Copy, Debug)]
pub(super) struct EncodedLabel<'a>(pub &'a [u8]);

impl<'a> EncodedLabel<'a> {
    #[inline]
    pub fn kind(self) -> EventKind {
        [EventKind::Span, EventKind::DeviceSpan, EventKind::Counter, EventKind::TrackName][usize::from(self.0[0])]
    }

    #[inline]
    fn fields(self) -> impl Iterator<Item = (u8, &'a [u8], &'a [u8])> {
        let mut rest = &self.0[1..];
        std::iter::from_fn(move || {
            let (&[tag, key_size, low, high], after) = rest.split_first_chunk()?;
            let (key, after) = after.split_at(key_size.into());
            let (value, after) = after.split_at(u16::from_ne_bytes([low, high]).into());
            rest = after;
            Some((tag, key, value))
        })
    }

    fn site(self) -> &'a [u8] {
        self.fields().next().map_or(&[], |(_, key, _)| key)
    }

    pub fn category(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.site().split(|&byte| byte == b'.').next().unwrap_or_default())
    }

    pub fn name(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.fields().find(|field| field.0 == NAME).map_or(self.site(), |field| field.2))
    }

    pub fn arguments(self) -> impl Iterator<Item = (Cow<'a, str>, Value<'a>)> {
        self.fields().filter_map(|(tag, key, value)| {
            let value = match tag {
                TEXT => Value::Text(String::from_utf8_lossy(value)),
                NUMBER => Value::Number(f64::from_ne_bytes(value.try_into().ok()?)),
                _ => return None,
            };
            Some((String::from_utf8_lossy(key), value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_label_is_recognised_by_its_own_texts_alone() {
        let words: [&[u8]; 6] = [b"", b"a", b"b", b"ab", b"a\x02\x06\0\0detail", b"a\x02\x06\x01\0detailb"];
        let details = || words.into_iter().map(Some).chain([None]);
        let all = Vec::from_iter(words.iter().flat_map(|name| details().map(|detail| HostTexts { name, detail })));
        for (written, texts) in all.iter().enumerate() {
            let mut label = Vec::new();
            texts.write(&mut label);
            for (asked, texts) in all.iter().enumerate() {
                assert_eq!(
                    texts.matches(texts.size().unwrap(), EncodedLabel(&label)),
                    asked == written,
                    "{asked}, {written}"
                );
            }
        }
    }
}
