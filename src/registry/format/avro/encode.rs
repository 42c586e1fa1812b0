//! Turns plain JSON into Avro's binary encoding. Nothing is dropped or rounded.

use std::collections::BTreeMap;

use super::super::interface::{FormatError, MAX_NESTING};
use super::super::number;
use super::super::value::{Json, Members, is_integer};
use super::super::wording::clip;
use super::decimal;
use super::logical::Logical;
use super::message::{error_at, quote};
use super::model::{Field, Kind, Model, Positions, Type, TypeId, split_name};

/// Branches to try and defaults to fill in can both multiply. The work is bounded by this many steps, and
/// [`STEPS_PER_INPUT`] for each step that one pass over the value takes, up to [`MAX_STEPS`].
const BASE_STEPS: usize = 1_000_000;
const STEPS_PER_INPUT: usize = 500;
const MAX_STEPS: usize = 50_000_000;
const STEPS_PER_REFUSAL: usize = 20;
const BYTES_PER_STEP: usize = 16;
const BRANCHES_PER_STEP: usize = 4;
/// Defaults may add this much to what the input itself can account for.
const MAX_DEFAULT_BYTES: usize = 16_000_000;
const OUTPUT_BYTES_PER_INPUT: usize = 4 * BYTES_PER_STEP;
/// Of a number in a message.
const MAX_SHOWN_BYTES: usize = 100;

type Result<T = ()> = std::result::Result<T, FormatError>;

pub fn encode(model: &Model, value: &Json) -> Result<Vec<u8>> {
    let input = weight(value);
    let max_steps = MAX_STEPS.min(BASE_STEPS + STEPS_PER_INPUT * input);
    let max_bytes = MAX_DEFAULT_BYTES + OUTPUT_BYTES_PER_INPUT * input;
    let mut encoder = Encoder { model, out: Vec::new(), max_bytes, steps: 0, max_steps, in_default: false };
    let root = &model.types[model.root];
    // Confluent's serializers write a schema of just `bytes` without a length.
    if root.kind == Kind::Bytes {
        return encoder.binary(root, value).ok_or_else(|| encoder.mismatch(root, value, &[]));
    }
    encoder.value(model.root, value, &mut Vec::new())?;
    Ok(encoder.out)
}

fn weight(value: &Json) -> usize {
    1 + match value {
        Json::String(text) | Json::Number(text) => text.len() / BYTES_PER_STEP,
        Json::Array(items) => items.iter().map(weight).sum(),
        Json::Object(map) => map.iter().map(|(key, v)| key.len() / BYTES_PER_STEP + weight(v)).sum(),
        _ => 0,
    }
}

type Path<'a> = Vec<&'a str>;

struct Encoder<'a> {
    model: &'a Model,
    out: Vec<u8>,
    max_bytes: usize,
    steps: usize,
    max_steps: usize,
    /// A default is written for the type beneath a logical type, and may be rounded or have unknown fields.
    in_default: bool,
}

impl<'a> Encoder<'a> {
    fn refuse(&mut self, path: &[&str], problem: &str) -> FormatError {
        self.steps += STEPS_PER_REFUSAL;
        error_at(path, problem)
    }

    fn mismatch(&mut self, this: &Type, value: &Json, path: &[&str]) -> FormatError {
        let expected = match (this.logical.filter(|_| !self.in_default), &this.kind) {
            (Some(Logical::Decimal { precision, scale }), _) => {
                format!("a decimal of precision {precision} and scale {scale}")
            }
            (Some(Logical::Temporal(temporal)), kind) => {
                format!("{}, or text like {} and no finer than its unit", kind.keyword(), temporal.example())
            }
            (Some(Logical::Uuid), _) => "a UUID".into(),
            (_, Kind::Bytes) => "bytes, as characters up to U+00FF".into(),
            (_, Kind::Fixed(size)) => format!("{size} bytes, as characters up to U+00FF"),
            (_, Kind::Float | Kind::Double) => format!("a number that a {} holds unrounded", this.describe()),
            (_, Kind::Union(_)) => "a branch of the union".into(),
            _ => this.describe(),
        };
        let found = match value {
            Json::String(text) => format!("the string {}", quote(text)),
            Json::Array(_) => "an array".into(),
            Json::Object(_) => "an object".into(),
            _ => clip(&value.to_string(), MAX_SHOWN_BYTES),
        };
        let origin = if self.in_default { " in the schema's default" } else { "" };
        self.refuse(path, &format!("expected {expected}, found {found}{origin}"))
    }

    fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.out.push(zigzag as u8);
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.out.extend(bytes);
    }

    fn inside(&mut self, name: &'a str, id: TypeId, value: &Json, path: &mut Path<'a>) -> Result {
        path.push(name);
        let result = self.value(id, value, path);
        path.pop();
        result
    }

    fn value(&mut self, id: TypeId, value: &Json, path: &mut Path<'a>) -> Result {
        self.steps += 1 + value.spelling().map_or(0, |text| text.len() / BYTES_PER_STEP);
        if self.steps > self.max_steps {
            return Err(self.refuse(path, "choosing branches and filling in defaults takes too many steps"));
        } else if self.out.len() > self.max_bytes {
            return Err(self.refuse(path, "filling in defaults makes the record too large"));
        } else if path.len() > MAX_NESTING {
            return Err(self.refuse(path, &format!("values are nested more than {MAX_NESTING} deep")));
        }
        let this = &self.model.types[id];
        match (&this.kind, value) {
            (Kind::Union(branches), _) => return self.union(this, branches, value, path),
            (Kind::Record { fields, positions, .. }, Json::Object(map)) => {
                return self.record(fields, positions, map, path);
            }
            (Kind::Array(id), Json::Array(items)) => {
                self.long(items.len() as i64);
                items.iter().try_for_each(|item| self.inside("[]", *id, item, path))?;
                self.out.extend((!items.is_empty()).then_some(0));
            }
            (Kind::Map(id), Json::Object(map)) => {
                self.long(map.len() as i64);
                for (key, value) in map {
                    self.steps += key.len() / BYTES_PER_STEP;
                    self.sized(key.as_bytes());
                    self.inside("{}", *id, value, path)?;
                }
                self.out.extend((!map.is_empty()).then_some(0));
            }
            _ => self.scalar(this, value).ok_or_else(|| self.mismatch(this, value, path))?,
        }
        Ok(())
    }

    fn record(
        &mut self,
        fields: &'a [Field],
        positions: &Positions,
        map: &Members,
        path: &mut Path<'a>,
    ) -> Result {
        for (key, _) in map {
            self.steps += 1;
            if !self.in_default && !positions.contains_key(key) {
                return Err(self.refuse(&[&path[..], &[key]].concat(), "the schema has no such field"));
            }
        }
        let map = BTreeMap::from_iter(map.iter().map(|(key, value)| (key, value)));
        for Field { name, type_id, default, .. } in fields {
            if let Some(value) = map.get(name) {
                self.inside(name, *type_id, value, path)?;
            } else if let Some(default) = default {
                self.steps += weight(default);
                let outer = std::mem::replace(&mut self.in_default, true);
                let result = self.inside(name, *type_id, default, path);
                self.in_default = outer;
                result?;
            } else {
                return Err(self.refuse(&[&path[..], &[name]].concat(), "it is missing and has no default"));
            }
        }
        Ok(())
    }

    /// The plain reading goes first, because that is what decoding gives. `{"branch": value}` is the last resort.
    fn union(&mut self, this: &Type, branches: &[TypeId], value: &Json, path: &mut Path<'a>) -> Result {
        self.steps += branches.len() / BRANCHES_PER_STEP;
        let branches = || branches.iter().enumerate().map(|(index, &id)| (index, id, &self.model.types[id]));
        let ranked =
            branches().filter_map(|(index, id, branch)| Some((rank(branch, value)?, index, id, value)));
        let mut attempts: Vec<_> = ranked.collect();
        if !self.in_default {
            attempts.sort_by_key(|&(rank, ..)| rank);
        }
        let mut is_clear = attempts.len() == 1;
        if let Json::Object(map) = value
            && let [(key, inner)] = &map[..]
        {
            let by_simple_name = Vec::from_iter(branches().filter(|(.., b)| split_name(b.label()).1 == key));
            let only = by_simple_name.first().copied().filter(|_| by_simple_name.len() == 1);
            if let Some((index, id, branch)) = branches().find(|(.., branch)| branch.label() == key).or(only)
            {
                // Avro's own JSON has this form, with the decimal's bytes in the string.
                if matches!((branch.logical, inner), (Some(Logical::Decimal { .. }), Json::String(_)))
                    && attempts.is_empty()
                {
                    let problem = "a string under a branch's name could be a decimal's digits or its bytes; give the digits alone";
                    return Err(self.refuse(path, problem));
                }
                attempts.push((0, index, id, inner));
                is_clear = true;
            }
        }
        let (start, mut refusal) = (self.out.len(), None);
        for (_, index, id, value) in attempts {
            self.long(index as i64);
            match self.value(id, value, path) {
                Err(error) if self.steps <= self.max_steps => refusal = Some(error),
                result => return result,
            }
            self.out.truncate(start);
        }
        Err(refusal.filter(|_| is_clear).unwrap_or_else(|| self.mismatch(this, value, path)))
    }

    fn scalar(&mut self, this: &Type, value: &Json) -> Option<()> {
        match (&this.kind, value) {
            (Kind::Null, Json::Null) => {}
            (Kind::Boolean, Json::Bool(value)) => self.out.push((*value).into()),
            (Kind::Int | Kind::Long, _) => {
                let number = match (this.logical, value) {
                    (Some(Logical::Temporal(temporal)), Json::String(text)) => temporal.parse(text)?,
                    _ => number::integer(value.as_number()?)?,
                };
                self.long(Some(number).filter(|&n| this.kind == Kind::Long || i32::try_from(n).is_ok())?);
            }
            (Kind::Float, _) => self.out.extend(self.real::<f32>(value, number::float)?.to_le_bytes()),
            (Kind::Double, _) => self.out.extend(self.real::<f64>(value, number::float)?.to_le_bytes()),
            (Kind::String, Json::String(text)) => self.sized(text.as_bytes()),
            (Kind::Enum { positions, .. }, Json::String(symbol)) => self.long(*positions.get(symbol)? as i64),
            (Kind::Bytes, _) => self.binary(this, value).map(|bytes| self.sized(&bytes))?,
            (Kind::Fixed(size), _) => {
                let bytes = self.binary(this, value).filter(|bytes| bytes.len() == *size)?;
                self.out.extend(bytes);
            }
            _ => return None,
        }
        Some(())
    }

    fn real<F: std::str::FromStr>(&self, value: &Json, exactly: fn(&str) -> Option<F>) -> Option<F> {
        let text = value.as_number().or(value.as_str().filter(|text| number::is_not_finite(text)))?;
        if self.in_default { text.parse().ok() } else { exactly(text) }
    }

    fn binary(&mut self, this: &Type, value: &Json) -> Option<Vec<u8>> {
        match this.logical.filter(|_| !self.in_default) {
            Some(Logical::Decimal { precision, scale }) => {
                self.steps += precision / BYTES_PER_STEP;
                let text = number::plain(value.spelling()?)?;
                let size = if let Kind::Fixed(size) = this.kind { Some(size) } else { None };
                decimal::parse(&text, precision, scale, size)
            }
            Some(Logical::Uuid) => Some(uuid::Uuid::try_parse(value.as_str()?).ok()?.as_bytes().into()),
            _ => value.as_str()?.chars().map(|c| u8::try_from(c).ok()).collect(),
        }
    }
}

/// Lower for a branch that would decode to this very value, and `None` for one that takes no value of its shape.
fn rank(branch: &Type, value: &Json) -> Option<u8> {
    match (&branch.kind, branch.logical, value) {
        (Kind::Null, _, Json::Null)
        | (Kind::Boolean, _, Json::Bool(_))
        | (Kind::Array(_), _, Json::Array(_))
        | (Kind::Enum { .. }, _, Json::String(_)) => Some(0),
        (Kind::Int | Kind::Long, None, Json::Number(number)) => Some(if is_integer(number) { 0 } else { 2 }),
        (Kind::Float | Kind::Double, _, Json::Number(_))
        | (Kind::String, _, Json::String(_))
        | (Kind::Map(_), _, Json::Object(_)) => Some(1),
        (Kind::Record { fields, .. }, _, Json::Object(map)) => {
            Some(if fields.len() == map.len() { 0 } else { 2 })
        }
        (_, Some(Logical::Temporal(_) | Logical::Decimal { .. }), Json::Number(_) | Json::String(_))
        | (Kind::Bytes | Kind::Fixed(_) | Kind::Float | Kind::Double, _, Json::String(_)) => Some(2),
        _ => None,
    }
}
