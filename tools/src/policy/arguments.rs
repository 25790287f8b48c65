//! A tool's table of `arguments`.

use thawbox::tools::Argument;

use super::{Field, Result, Table};

const KEYS: [&str; 7] = ["type", "description", "optional", "max_length", "min", "max", "one_of"];

/// Each is `NAME = "TYPE"`, or a table with the type and its bounds.
pub fn declared(tool: &Table) -> Result<Vec<Argument>> {
    tool.entries("arguments")?.iter().map(read).collect()
}

fn read(field: &Field) -> Result<Argument> {
    let Ok(table) = field.table() else {
        return Ok(Argument::new(field.name(), field.parse(str::parse)?));
    };
    table.only(&KEYS)?;
    let mut argument = Argument::new(field.name(), table.require("type")?.parse(str::parse)?);
    if let Some(field) = table.get("description") {
        argument = argument.description(field.literal()?);
    }
    if let Some(field) = table.get("optional")
        && field.scalar()?.as_bool().ok_or_else(|| field.error("it must be true or false"))?
    {
        argument = argument.optional();
    }
    if let Some(field) = table.get("max_length") {
        argument = argument.max_length(field.count()? as usize);
    }
    if let Some(field) = table.get("one_of") {
        argument =
            argument.one_of(field.list()?.iter().map(Field::scalar).collect::<Result<Vec<_>>>()?);
    }
    let bound = |name, default| {
        table.get(name).map_or(Ok(default), |field| {
            field.scalar()?.as_f64().ok_or_else(|| field.error("it must be a number"))
        })
    };
    let argument = argument.range(bound("min", f64::NEG_INFINITY)?..=bound("max", f64::INFINITY)?);
    argument.contradiction().map_or(Ok(argument), |why| Err(field.error(why)))
}
