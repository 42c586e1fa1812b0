//! The rules that Confluent applies to a new schema but not to a stored one: the spelling of names, and that
//! defaults fit their types.

use super::super::interface::FormatError;
use super::super::number::is_not_finite;
use super::super::value::Json;
use super::message::{error_at, line, quote};
use super::model::{Kind, Model, TypeId, split_name};

/// Unions inside a default can make its check try exponentially many branches.
const MAX_DEFAULT_STEPS: usize = 2_000_000;

pub fn validate(model: &Model) -> Result<(), FormatError> {
    let mut steps = 0;
    for this in model.types[model.first_own..].iter().filter(|this| !this.name.is_empty()) {
        let check = |name: &str| {
            let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let rule = "must start with A-Z, a-z or _, and go on with those or digits";
            let problem = || line(&format!("in {}: the name {} {rule}", this.describe(), quote(name)));
            if is_valid { Ok(()) } else { Err(FormatError(problem())) }
        };
        this.name.split('.').try_for_each(check)?;
        if let Kind::Enum { symbols, .. } = &this.kind {
            symbols.iter().try_for_each(|symbol| check(symbol))?;
        }
        let Kind::Record { fields, .. } = &this.kind else { continue };
        for field in fields {
            check(&field.name)?;
            if field.default.as_ref().is_some_and(|default| !fits(model, field.type_id, default, &mut steps))
            {
                let problem = if steps > MAX_DEFAULT_STEPS {
                    format!("checking the defaults takes more than {MAX_DEFAULT_STEPS} steps")
                } else {
                    format!("the default does not fit the type, {}", model.types[field.type_id].describe())
                };
                return Err(error_at(&[split_name(&this.name).1, &field.name], &problem));
            }
        }
    }
    Ok(())
}

/// As lenient as Java, which takes any string for an enum or a fixed, and any branch of a union.
fn fits(model: &Model, id: TypeId, json: &Json, steps: &mut usize) -> bool {
    *steps += 1;
    match (&model.types[id].kind, json) {
        _ if *steps > MAX_DEFAULT_STEPS => false,
        (Kind::Null, Json::Null) | (Kind::Boolean, Json::Bool(_)) => true,
        (Kind::Int, _) => json.integer::<i32>().is_some(),
        (Kind::Long, _) => json.integer::<i64>().is_some(),
        (Kind::Float | Kind::Double, Json::Number(_)) => true,
        (Kind::Float | Kind::Double, Json::String(text)) => is_not_finite(text),
        (Kind::Bytes | Kind::String | Kind::Fixed(_) | Kind::Enum { .. }, Json::String(_)) => true,
        (Kind::Array(id), Json::Array(items)) => items.iter().all(|item| fits(model, *id, item, steps)),
        (Kind::Map(id), Json::Object(members)) => members.iter().all(|(_, v)| fits(model, *id, v, steps)),
        (Kind::Union(branches), _) => {
            branches.iter().any(|&id| fits(model, id, json, steps) || *steps > MAX_DEFAULT_STEPS)
                && *steps <= MAX_DEFAULT_STEPS
        }
        (Kind::Record { fields, positions, .. }, Json::Object(members)) => {
            *steps += fields.len() + members.len();
            let mut given = vec![None; fields.len()];
            for (name, value) in members {
                positions.get(name).into_iter().for_each(|&position| given[position] = Some(value));
            }
            fields.iter().zip(given).all(|(field, value)| {
                value.map_or(field.default.is_some(), |value| fits(model, field.type_id, value, steps))
            })
        }
        _ => false,
    }
}
