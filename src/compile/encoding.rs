//! Length-prefixed fields, for stored records and for messages to workers.

use crate::sys::fallible::{self, AllocationFailed};

/// Builds a record.
#[derive(Default)]
pub(crate) struct Writer(pub Vec<u8>);

/// The most bytes that a number takes.
const MAX_VARINT_BYTES: usize = 10;

impl Writer {
    /// A writer that need not grow for these fields and one number.
    pub fn with_capacity_for(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self, AllocationFailed> {
        let size: usize = fields.into_iter().map(|field| MAX_VARINT_BYTES + field.as_ref().len()).sum();
        fallible::with_capacity(size + MAX_VARINT_BYTES).map(Self)
    }

    /// Writes it as an unsigned LEB128 varint.
    pub fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).0.extend(bytes.as_ref());
        self
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> &mut Self {
        items.into_iter().fold(self, |writer, item| writer.bytes(item))
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

/// Decodes a record. Each call gives `None` if the record is too short. As an iterator it gives `bytes`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn number(&mut self) -> Option<u64> {
        let last = self.0.iter().take(MAX_VARINT_BYTES).position(|byte| byte & 0x80 == 0)?;
        Some(self.0.split_off(..=last)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let size = self.number()?.try_into().ok()?;
        self.0.split_off(..size)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.bytes()
    }
}
