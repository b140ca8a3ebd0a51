//! The OpenAPI document, made from the routes themselves.

use utoipa::{
    OpenApi,
    openapi::{
        ContentBuilder, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::{error::ApiError, routes};

#[derive(OpenApi)]
#[openapi(
    info(title = "salve", description = "Heals a Solidity contract, upgrades its proxy and watches it."),
    components(schemas(ApiError, salve_pipeline::RecordedEvent, salve_pipeline::Command)),
    security(("token" = []))
)]
struct Outline;

pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut document = Outline::openapi();
    document.merge(routes::guarded().merge(routes::open()).into_openapi());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);

    let body = ContentBuilder::new().schema(Some(Ref::from_schema_name("ApiError"))).build();
    let failure = ResponseBuilder::new().description("The cause, and the next step").content("application/json", body);
    let failure = failure.build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
    document
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    #[test]
    fn the_committed_document_is_fresh() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
        let document = super::openapi().to_pretty_json().unwrap() + "\n";
        if env::var_os("SALVE_REGENERATE").is_some() {
            fs::write(file, &document).unwrap();
        }
        let advice = "docs/openapi.json is stale; run `SALVE_REGENERATE=1 cargo test -p salve-server`";
        assert!(fs::read_to_string(file).unwrap() == document, "{advice}");
    }

    #[test]
    fn every_reference_has_its_schema() {
        let document = super::openapi();
        let schemas = &document.components.as_ref().unwrap().schemas;
        for reference in document.to_json().unwrap().split("#/components/schemas/").skip(1) {
            let name = reference.split('"').next().unwrap();
            assert!(schemas.contains_key(name), "{name} is not in the document");
        }
    }
}
