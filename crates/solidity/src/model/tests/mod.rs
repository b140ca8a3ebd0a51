mod limits;
mod modern;
mod old;

use super::*;
use crate::project::Project;

fn read_all(files: &[(&str, &str)]) -> Model {
    let sources = files.iter().map(|&(path, text)| (path.to_owned(), text.to_owned())).collect();
    Model::read(&Project::from_sources(sources, None).unwrap())
}

/// One sound file, in which every name resolves.
fn read(text: &str) -> Model {
    let model = read_all(&[("A.sol", text)]);
    assert_eq!(model.skipped, []);
    for expr in exprs(&model) {
        let is_unknown_call = expr.as_call().is_some_and(|call| matches!(call.callee, Callee::Unknown { .. }));
        assert!(!is_unknown_call && !matches!(expr.kind, ExprKind::Unknown { .. }), "{}", model.text(expr.span));
    }
    model
}

fn exprs(model: &Model) -> Vec<&Expr> {
    let mut all = Vec::new();
    model.functions().iter().for_each(|function| function.walk_exprs(&mut |expr| all.push(expr)));
    model
        .variables()
        .iter()
        .flat_map(|variable| &variable.initializer)
        .for_each(|it| it.walk(&mut |expr| all.push(expr)));
    all
}

/// The first expression with exactly this text.
fn expr<'a>(model: &'a Model, text: &str) -> &'a Expr {
    exprs(model).into_iter().find(|expr| model.text(expr.span) == text).unwrap_or_else(|| panic!("no `{text}`"))
}

fn call<'a>(model: &'a Model, text: &str) -> &'a Call {
    expr(model, text).as_call().unwrap()
}

fn variable<'a>(model: &'a Model, name: &str) -> &'a Variable {
    model.variables().iter().find(|variable| variable.name == name).unwrap()
}

fn contract(model: &Model, name: &str) -> ContractId {
    model.contracts().iter().find(|contract| contract.name == name).unwrap().id
}

/// `Contract.name(types)`.
fn label(model: &Model, function: FunctionId) -> String {
    let owner = model[function].contract.map(|id| format!("{}.", model[id].name)).unwrap_or_default();
    owner + &model.signature(function)
}

fn function<'a>(model: &'a Model, name: &str) -> &'a Function {
    model.functions().iter().find(|function| label(model, function.id) == name).unwrap_or_else(|| panic!("no {name}"))
}

fn callee(model: &Model, text: &str) -> String {
    match call(model, text).callee {
        Callee::Internal { function, .. } | Callee::External { function, .. } => label(model, function),
        ref other => panic!("`{text}` calls {other:?}"),
    }
}
