//! Counts a message's values before it is decoded, since the library takes over a hundred times their bytes.

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{Kind, MessageDescriptor};

use crate::record::Unfit;
use crate::record::value::Allowance;

/// How many values a message counts as, for the memory that it takes.
const MESSAGE: usize = 4;

/// It stops at bytes that are not Protobuf, which the library then names.
pub(super) fn measure(
    mut bytes: &[u8],
    message: &MessageDescriptor,
    allowance: &Allowance,
    depth: usize,
) -> Result<(), Unfit> {
    let take = |count| (0..count).try_for_each(|_| allowance.take(depth));
    // The groups that are open, each with its type if that is known.
    let mut groups: Vec<Option<MessageDescriptor>> = Vec::new();
    while let Ok((number, wire)) = decode_key(&mut bytes) {
        let owner = groups.last().map_or(Some(message), Option::as_ref);
        let field = owner.and_then(|owner| owner.get_field(number));
        let kind = field.as_ref().map(|field| field.kind());
        let size = match wire {
            WireType::Varint => decode_varint(&mut bytes).ok().map(|_| 0),
            WireType::ThirtyTwoBit => Some(4),
            WireType::SixtyFourBit => Some(8),
            WireType::LengthDelimited => decode_varint(&mut bytes).ok().and_then(|size| size.try_into().ok()),
            WireType::StartGroup | WireType::EndGroup => Some(0),
        };
        let Some(inner) = size.and_then(|size| bytes.split_off(..size)) else { break };
        match (wire, kind) {
            (WireType::StartGroup, kind) => {
                groups.push(kind.and_then(|kind| kind.as_message().cloned()));
                take(MESSAGE)?;
            }
            (WireType::EndGroup, _) => drop(groups.pop()),
            (WireType::LengthDelimited, Some(Kind::Message(message))) => {
                take(MESSAGE).and_then(|()| measure(inner, &message, allowance, depth + 1))?;
            }
            (WireType::LengthDelimited, Some(Kind::Double | Kind::Fixed64 | Kind::Sfixed64)) => take(inner.len() / 8)?,
            (WireType::LengthDelimited, Some(Kind::Float | Kind::Fixed32 | Kind::Sfixed32)) => take(inner.len() / 4)?,
            (WireType::LengthDelimited, Some(kind)) if !matches!(kind, Kind::String | Kind::Bytes) => {
                take(inner.iter().filter(|byte| byte.is_ascii()).count())?;
            }
            _ => take(1)?,
        }
    }
    Ok(())
}
