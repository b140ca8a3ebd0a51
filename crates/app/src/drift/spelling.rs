//! How keys, accesses and conversions are written in each language, in the style of the code beside them.

use crate::{code::Syntax, spec::Conversion};

pub(super) fn is_identifier(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && name.starts_with(|c: char| !c.is_ascii_digit())
}

/// A string literal, with the quotes that `beside` has. A vendor's names are escaped, so they stay text.
pub(super) fn quoted(text: &str, beside: Syntax<'_>) -> String {
    let json = serde_json::json!(text).to_string();
    if beside.text().starts_with('\'') && !text.contains('\'') {
        format!("'{}'", &json[1..json.len() - 1])
    } else {
        json
    }
}

/// A key of an object literal.
pub(super) fn key(name: &str, beside: Syntax<'_>) -> String {
    let bare = !beside.is_python() && beside.string().is_none() && is_identifier(name);
    if bare { name.to_owned() } else { quoted(name, beside) }
}

/// `a: { b: value }` for the path `a.b`.
pub(super) fn entry(path: &[String], value: &str, beside: Syntax<'_>) -> String {
    let pad = if beside.is_python() { "" } else { " " };
    let inner = path[1..]
        .iter()
        .rev()
        .fold(value.to_owned(), |value, name| format!("{{{pad}{}: {value}{pad}}}", key(name, beside)));
    if beside.parent().is_some_and(|parent| parent.is(&["keyword_argument"])) {
        let plain = is_identifier(&path[0]);
        return if plain {
            format!("{}={inner}", path[0])
        } else {
            format!("**{{{}: {inner}}}", key(&path[0], beside))
        };
    }
    format!("{}: {inner}", key(&path[0], beside))
}

/// `.name`, or `["name"]` where the code has that or the name needs it.
pub(super) fn accessor(name: &str, beside: Syntax<'_>, optional: bool) -> String {
    let dotted = beside.string().is_none() && is_identifier(name);
    match (dotted, optional) {
        (true, false) => format!(".{name}"),
        (true, true) => format!("?.{name}"),
        (false, false) => format!("[{}]", quoted(name, beside)),
        (false, true) => format!("?.[{}]", quoted(name, beside)),
    }
}

/// The old value in its new form.
pub(super) fn converted(value: Syntax<'_>, conversion: &Conversion) -> Result<String, String> {
    let (text, python) = (value.text(), value.is_python());
    let call = |in_python: &str, in_script: &str| format!("{}({text})", if python { in_python } else { in_script });
    let simple = value.children().is_empty()
        || value.call().is_some()
        || value.member().is_some()
        || value.subscript().is_some();
    let operand = if simple { text.to_owned() } else { format!("({text})") };
    Ok(match conversion {
        Conversion::IntegerToString | Conversion::NumberToString => call("str", "String"),
        Conversion::StringToInteger => call("int", "Number"),
        Conversion::StringToNumber => call("float", "Number"),
        Conversion::IntoList => format!("[{text}]"),
        Conversion::Finer(factor) => format!("{}({operand} * {factor})", if python { "round" } else { "Math.round" }),
        Conversion::Coarser(factor) => format!("({operand} / {factor})"),
        Conversion::Respelt(pairs) => {
            let said = value.string().ok_or("the value is not a literal; how should it be translated?")?;
            pairs.iter().find(|(old, _)| old == said).map_or(text.to_owned(), |(_, new)| quoted(new, value))
        }
    })
}

/// A new value, read by `text`, in the form that the rest of the code expects.
pub(super) fn restored(text: &str, python: bool, conversion: &Conversion) -> Result<String, String> {
    let call = |in_python: &str, in_script: &str| format!("{}({text})", if python { in_python } else { in_script });
    Ok(match conversion {
        Conversion::IntegerToString => call("int", "Number"),
        Conversion::NumberToString => call("float", "Number"),
        Conversion::StringToInteger | Conversion::StringToNumber => call("str", "String"),
        Conversion::Finer(factor) => format!("({text} / {factor})"),
        Conversion::Coarser(factor) => format!("{}({text} * {factor})", if python { "round" } else { "Math.round" }),
        Conversion::IntoList => return Err("which of the list's items should the code use?".to_owned()),
        Conversion::Respelt(_) => return Err("which comparisons with this value should change?".to_owned()),
    })
}

/// A field that kept its name does not show whether the code has followed its change of unit already.
pub(super) fn is_unscaled(value: Syntax<'_>, conversion: Option<&Conversion>) -> Result<(), String> {
    match conversion {
        Some(Conversion::Finer(factor) | Conversion::Coarser(factor))
            if value.descendants().any(|part| part.text() == factor.to_string()) =>
        {
            Err(format!("{} already scales by {factor}; is the value in the new unit?", value.place()))
        }
        _ => Ok(()),
    }
}
