//! Turns Avro's binary encoding into plain JSON.

use super::super::interface::{FormatError, MAX_NESTING};
use super::super::number::float_json;
use super::super::value::Json;
use super::decimal;
use super::logical::{Logical, MAX_DECIMAL_BYTES};
use super::message::error_at;
use super::model::{Kind, Model, Type, TypeId};

/// Nulls and empty records take no bytes, so the memory of a result needs its own bound: this much, and
/// [`MAX_EXPANSION`] for each byte of the payload.
const BASE_RESULT_BYTES: usize = 16_000_000;
const MAX_EXPANSION: usize = 256;
/// Charged for a record, besides its names and values.
const OBJECT_BYTES: usize = 200;

type Result<T> = std::result::Result<T, String>;

pub fn decode(model: &Model, payload: &[u8], max_bytes: usize) -> std::result::Result<Json, FormatError> {
    let budget_bytes = max_bytes.min(BASE_RESULT_BYTES + MAX_EXPANSION * payload.len());
    let mut decoder = Decoder { model, rest: payload, path: Vec::new(), budget_bytes };
    let root = &model.types[model.root];
    // Confluent's serializers write a schema of just `bytes` without a length.
    let value = if root.kind == Kind::Bytes {
        decoder.binary(root, payload.len())
    } else {
        decoder.value(model.root)
    };
    match (value, decoder.rest.len()) {
        (Ok(value), 0) => Ok(value),
        (Ok(_), left) => Err(error_at(&[], &format!("{left} bytes follow the value"))),
        (Err(problem), _) => Err(error_at(&decoder.path, &problem)),
    }
}

struct Decoder<'a> {
    model: &'a Model,
    rest: &'a [u8],
    /// An error leaves this at its field.
    path: Vec<&'a str>,
    budget_bytes: usize,
}

impl<'a> Decoder<'a> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget_bytes.checked_sub(bytes);
        self.budget_bytes = left.ok_or("the value is too large for a payload of this size")?;
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        Ok(self.rest.split_off(..count).ok_or("the payload ends inside the value")?)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("a number has more than 64 bits".into())
    }

    fn length(&mut self) -> Result<usize> {
        self.long()?.try_into().map_err(|_| "a length is negative".into())
    }

    fn string(&mut self) -> Result<String> {
        let length = self.length()?;
        Ok(str::from_utf8(self.take(length)?).map_err(|_| "a string is not UTF-8")?.into())
    }

    fn choose<T>(&mut self, choices: &'a [T], what: &str) -> Result<&'a T> {
        let index = self.long()?;
        let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| format!("there is no {what} with index {index}"))
    }

    fn binary(&mut self, this: &Type, length: usize) -> Result<Json> {
        let bytes = self.take(length)?;
        Ok(Json::String(match (this.logical, bytes.try_into()) {
            (Some(Logical::Decimal { .. }), _) if length > MAX_DECIMAL_BYTES => {
                return Err(format!("a decimal has more than {MAX_DECIMAL_BYTES} bytes"));
            }
            (Some(Logical::Decimal { scale, .. }), _) => {
                self.spend(scale)?;
                decimal::format(bytes, scale)
            }
            (Some(Logical::Uuid), Ok(bytes)) => uuid::Uuid::from_bytes(bytes).to_string(),
            _ => bytes.iter().copied().map(char::from).collect(),
        }))
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's size in bytes follows, for readers that skip it.
                ..0 => drop(self.length()?),
                _ => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    fn inside(&mut self, name: &'a str, id: TypeId) -> Result<Json> {
        self.path.push(name);
        if self.path.len() > MAX_NESTING {
            return Err(format!("values are nested more than {MAX_NESTING} deep"));
        }
        let value = self.value(id)?;
        self.path.pop();
        Ok(value)
    }

    fn value(&mut self, id: TypeId) -> Result<Json> {
        let this = &self.model.types[id];
        self.spend(size_of::<Json>())?;
        Ok(match &this.kind {
            Kind::Null => Json::Null,
            Kind::Boolean => match self.array()? {
                [byte @ (0 | 1)] => Json::Bool(byte == 1),
                _ => return Err("a boolean is neither 0 nor 1".into()),
            },
            Kind::Int | Kind::Long => match (self.long()?, this.logical) {
                (n, _) if this.kind == Kind::Int && i32::try_from(n).is_err() => {
                    return Err("an int has more than 32 bits".into());
                }
                (n, Some(Logical::Temporal(temporal))) => {
                    temporal.format(n).map_or(Json::number(n), Json::String)
                }
                (n, _) => Json::number(n),
            },
            Kind::Float => float_json(f32::from_le_bytes(self.array()?)),
            Kind::Double => float_json(f64::from_le_bytes(self.array()?)),
            Kind::String => Json::String(self.string()?),
            Kind::Bytes => self.length().and_then(|length| self.binary(this, length))?,
            Kind::Fixed(size) => self.binary(this, *size)?,
            Kind::Enum { symbols, .. } => {
                let symbol = self.choose(symbols, "symbol")?;
                self.spend(symbol.len())?;
                Json::text(symbol)
            }
            Kind::Union(branches) => {
                self.choose(branches, "branch").and_then(|&branch| self.value(branch))?
            }
            Kind::Array(id) => {
                let mut items = Vec::new();
                self.blocks(|this| this.inside("[]", *id).map(|item| items.push(item)))?;
                Json::Array(items)
            }
            Kind::Map(id) => {
                let mut map = Vec::new();
                self.blocks(|this| {
                    map.push((this.string()?, this.inside("{}", *id)?));
                    Ok(())
                })?;
                Json::object(map)
            }
            Kind::Record { fields, .. } => {
                self.spend(OBJECT_BYTES + fields.iter().map(|field| field.name.len()).sum::<usize>())?;
                let members = fields.iter().map(|f| Ok((f.name.clone(), self.inside(&f.name, f.type_id)?)));
                Json::Object(members.collect::<Result<_>>()?)
            }
        })
    }
}
