//! A type as bytes that mean the same on every machine.
//!
//! They are `SDT`, the format's version, and then three little-endian words: the dtype's number, the `float32` scale
//! and the `int32` zero point. The last two are zero unless the type is quantised.

use super::{Dtype, Quantization};
use crate::abi::STOKER_SERIALIZED_DTYPE_SIZE;
use crate::error::{Result, bail};

const MAGIC: [u8; 4] = *b"SDT\x01";

/// The serialised form of a type.
pub fn serialize(dtype: Dtype, quantization: Option<Quantization>) -> [u8; STOKER_SERIALIZED_DTYPE_SIZE] {
    let (scale, zero_point) = quantization.map_or((0.0, 0), |it| (it.scale, it.zero_point));
    let words = [MAGIC, (dtype as u32).to_le_bytes(), scale.to_le_bytes(), zero_point.to_le_bytes()];
    std::array::from_fn(|index| words.as_flattened()[index])
}

/// The type that has this serialised form.
pub fn deserialize(bytes: &[u8]) -> Result<(Dtype, Option<Quantization>)> {
    let (&[MAGIC, number, scale, zero_point], []) = bytes.as_chunks() else {
        bail!(Argument, "these {} bytes are not a serialised dtype of a version that this library reads", bytes.len());
    };
    let dtype = Dtype::from_number(u32::from_le_bytes(number))?;
    if [scale, zero_point] == [[0; 4]; 2] {
        return Ok((dtype, None));
    }
    Ok((dtype, Some(Quantization::new(dtype, f32::from_le_bytes(scale), i32::from_le_bytes(zero_point))?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed_and_read_back() {
        let quantization = Some(Quantization::new(Dtype::Int8, 0.5, -2).unwrap());
        let bytes = *b"SDT\x01\x03\0\0\0\0\0\0\x3f\xfe\xff\xff\xff";
        assert_eq!(serialize(Dtype::Int8, quantization), bytes);
        assert_eq!(deserialize(&bytes).unwrap(), (Dtype::Int8, quantization));
        for &dtype in Dtype::ALL {
            assert_eq!(deserialize(&serialize(dtype, None)).unwrap(), (dtype, None));
        }
    }

    #[test]
    fn damaged_bytes_are_refused() {
        let good = serialize(Dtype::Uint8, Some(Quantization::new(Dtype::Uint8, 2.0, 3).unwrap()));
        assert!(deserialize(&good[..15]).is_err() && deserialize(&[&good[..], &[0]].concat()).is_err());
        for (index, byte) in [(0, b'X'), (3, 2), (4, 1), (5, 1), (11, 0xc0), (13, 1)] {
            let mut bad = good;
            bad[index] = byte;
            assert!(deserialize(&bad).is_err(), "byte {index}");
        }
    }
}
