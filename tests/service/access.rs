//! Who gets an answer: tokens, GitHub sign-in, and `dev`'s checks of `Host` and `Origin`.

use std::collections::HashMap;

use axum::{
    Form, Json, Router,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use reqwest::{Method, Url, blocking::Response};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::rig::*;
use crate::support::Scratch;

#[test]
fn every_documented_route_but_health_needs_a_token_of_its_scope() {
    let reader = "a-reader's-test-token";
    let hash = alloy_primitives::hex::encode(Sha256::digest(reader));
    let settings = format!("[server.tokens]\ngraphs = {{ sha256 = \"{hash}\", scope = \"read\" }}\n");
    let scratch = Scratch::with(&[("salve.toml", &settings)]);
    let server = Server::start_serve(&Server::serve_command(&scratch));

    let document = server.get("/openapi.json").1;
    let mut guarded = 0;
    for (path, item) in document["paths"].as_object().unwrap() {
        // An operation with security of its own checks its caller in its own way.
        for (method, _) in item.as_object().unwrap().iter().filter(|(_, operation)| operation["security"].is_null()) {
            let request = || server.request(method.to_uppercase().parse().unwrap(), path);
            assert_eq!(answer(request()).0, 401, "{method} {path}");
            assert_eq!(answer(request().bearer_auth(&hash)).0, 401, "{method} {path}");
            let code = answer(request().bearer_auth(reader)).0;
            assert!(code != 401 && (code == 403) == (method != "get"), "{method} {path}: {code}");
            guarded += 1;
        }
    }
    assert!(guarded >= 18);

    let health = server.request(Method::GET, "/health").send().unwrap();
    assert_eq!(health.status(), 200);
    assert!(health.headers()["content-security-policy"].to_str().unwrap().contains("default-src 'none'"));
    let session = answer(server.request(Method::GET, "/session").bearer_auth(reader)).1;
    assert_eq!(["mode", "caller", "scope"].map(|field| text(&session[field])), ["serve", "graphs", "read"]);
    let metrics = server.request(Method::GET, "/metrics").bearer_auth(reader).send().unwrap().text().unwrap();
    assert!(metrics.contains("salve_http_requests_total{route=\"/heal\",status=\"401\"} 2"), "{metrics}");
    let log = server.process.output();
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()) && !log.contains("test-token"),
        "{log}"
    );
}

#[test]
fn a_server_with_no_credential_makes_a_token_and_keeps_it() {
    let scratch = Scratch::new();
    let command = Server::serve_command(&scratch).env("SALVE_TOKEN", "");
    drop(Server::start_serve(&command));
    let token = scratch.read("data/token");
    let server = Server::start_serve(&command);

    assert_eq!(answer(server.request(Method::GET, "/pipelines").bearer_auth("")).0, 401);
    assert_eq!(answer(server.request(Method::GET, "/pipelines").bearer_auth(token.trim())).0, 200);
    assert!(!server.process.output().contains(token.trim()));
}

#[test]
fn dev_answers_only_its_own_pages_on_loopback() {
    let scratch = Scratch::new();
    let (server, _) = Server::dev(&scratch);
    let code = |name: &str, value: &str| answer(server.request(Method::GET, "/pipelines").header(name, value)).0;

    assert_eq!(code("host", "localhost:1234"), 200);
    assert_eq!(code("origin", &server.url), 200);
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com:8000"] {
        assert_eq!(code("host", host), 403, "{host}");
    }
    for origin in ["https://example.com", "http://127.0.0.1:1", "null"] {
        assert_eq!(code("origin", origin), 403, "{origin}");
    }
}

/// GitHub's side of the web flow. A code here is `LOGIN:CHALLENGE`.
fn github() -> String {
    let exchange = async |headers: HeaderMap, Form(form): Form<HashMap<String, String>>| {
        assert_eq!(headers["accept"], "application/json");
        let (login, challenge) = form["code"].split_once(':').unwrap();
        let is_right = (&*form["client_id"], &*form["client_secret"]) == ("the-app", "its-secret")
            && URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"])) == challenge;
        Json(if is_right { json!({"access_token": login}) } else { json!({"error": "bad_verification_code"}) })
    };
    let user = async |headers: HeaderMap| {
        headers.get("user-agent").ok_or(StatusCode::FORBIDDEN)?;
        Ok::<_, StatusCode>(Json(json!({"login": headers["authorization"].to_str().unwrap().strip_prefix("Bearer ")})))
    };
    mock(Router::new().route("/login/oauth/access_token", post(exchange)).route("/api/v3/user", get(user)))
}

#[test]
fn only_listed_github_users_get_a_session() {
    let settings = format!(
        "[server]\npublic_url = \"https://salve.example.com\"\n\
         [server.github]\nclient_id = \"the-app\"\nenterprise_url = \"{}\"\nusers = {{ listed-user = \"operate\" }}\n",
        github()
    );
    let scratch = Scratch::with(&[("salve.toml", &settings)]);
    let server = Server::start_serve(&Server::serve_command(&scratch).env("GITHUB_CLIENT_SECRET", "its-secret"));
    let cookie = |response: &Response| {
        let line = response.headers()["set-cookie"].to_str().unwrap();
        assert!(line.contains("HttpOnly") && line.contains("Secure"), "{line}");
        line.split(';').next().unwrap().to_owned()
    };

    let (_, refused) = answer(server.request(Method::GET, "/session"));
    let begun = server.request(Method::GET, text(&refused["sign_in"])).send().unwrap();
    let location = Url::parse(begun.headers()["location"].to_str().unwrap()).unwrap();
    let asked: HashMap<_, _> = location.query_pairs().collect();
    assert_eq!(asked["redirect_uri"], "https://salve.example.com/auth/github/callback");
    let come_back = |code: &str, state: &str| {
        let request = server.request(Method::GET, "/auth/github/callback").query(&[("code", code), ("state", state)]);
        request.header("cookie", cookie(&begun)).send().unwrap()
    };
    let code = |login: &str| format!("{login}:{}", asked["code_challenge"]);

    assert_eq!(come_back(&code("listed-user"), "another browser's").status(), 403);
    assert_eq!(come_back("listed-user:expired", &asked["state"]).status(), 403);
    assert_eq!(come_back(&code("other-user"), &asked["state"]).status(), 403);
    let session = cookie(&come_back(&code("Listed-User"), &asked["state"]));

    let signed_in = |method, path| server.request(method, path).header("cookie", &session);
    assert_eq!(answer(signed_in(Method::GET, "/session")).1["caller"], "github:Listed-User");
    let delete_from = |origin| answer(signed_in(Method::DELETE, "/pipeline/unknown").header("origin", origin)).0;
    assert_eq!((delete_from("https://other.example.com"), delete_from("https://salve.example.com")), (403, 404));
    assert_eq!(answer(signed_in(Method::POST, "/auth/sign-out").header("origin", "https://salve.example.com")).0, 204);
    assert_eq!(answer(signed_in(Method::GET, "/session")).0, 401);
}
