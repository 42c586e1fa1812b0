//! JSON Schema, drafts 4 to 2020-12. `jsonschema` checks schemas, resolves `$ref`s and validates records.

mod comparison;
mod decimal;
mod demands;
mod documents;
mod draft;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod graph;
mod loader;
mod matching;
mod message;
mod pattern;
mod rules;
mod schema;
mod subschema;
#[cfg(test)]
mod tests;
mod validation;
mod verdicts;

pub use schema::JsonSchema;
