//! Workers on a real Redis.

use redis::{
    Commands,
    streams::{StreamReadOptions, StreamReadReply},
};
use reqwest::Method;
use salve_exec::{Program, tools};
use serde_json::{Value, json};

use super::rig::*;
use crate::support::{Scratch, until};

/// One that keeps nothing on disk, on a socket of its own.
struct Redis {
    url: String,
    connection: redis::Connection,
    _process: Process,
}

/// A job as a worker gets it.
struct Job {
    entry: String,
    id: String,
    reply_to: String,
}

impl Redis {
    fn start(scratch: &Scratch) -> Self {
        let program = tools::find("redis-server").expect("these tests need redis-server on PATH");
        let socket = scratch.path().join("redis.sock");
        let program = Program::new(program).args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
        let process = Process::start(&program.cwd(scratch.path()));
        let url = format!("redis+unix://{}", socket.display());
        let connection = until("Redis", || redis::Client::open(&*url).unwrap().get_connection().ok());
        Self { url, connection, _process: process }
    }

    fn worker(&self, scratch: &Scratch) -> Process {
        Process::start(&scratch.command(&["worker", "--reclaim-after", "2"]).env("REDIS_URL", &self.url))
    }

    /// Takes the next job, as a worker would that then dies.
    fn take(&mut self) -> Job {
        let _exists_already: Result<(), _> = self.connection.xgroup_create_mkstream("salve:jobs", "workers", "0");
        let options = StreamReadOptions::default().group("workers", "doomed").count(1).block(0);
        let read: StreamReadReply = self.connection.xread_options(&["salve:jobs"], &[">"], &options).unwrap();
        let entry = &read.keys[0].ids[0];
        Job { entry: entry.id.clone(), id: entry.get("job").unwrap(), reply_to: entry.get("reply_to").unwrap() }
    }
}

#[test]
fn no_pipeline_is_lost_with_redis_a_worker_or_the_server() {
    let scratch = Scratch::with(&[("salve.toml", "[server]\nmax_unfinished = 3\n[heal]\nexternal = false\n")]);
    let mut redis = Redis::start(&scratch);
    let command = Server::serve_command(&scratch).env("REDIS_URL", &redis.url);
    let server = Server::start_serve(&command);
    let submit = |key: &str| {
        let request = server.request(Method::POST, "/heal").bearer_auth(TOKEN).header("idempotency-key", key);
        answer(request.json(&json!({"contract_source": HARMLESS})))
    };
    let ids = ["a", "b", "c"].map(|key| text(&submit(key).1["pipeline_id"]).to_owned());
    assert_eq!((submit("d").0, &submit("a").1["pipeline_id"]), (429, &json!(ids[0])));

    redis.take();
    drop(server);
    let server = Server::start_serve(&command);
    redis.take();
    drop(redis);
    let mut redis = Redis::start(&scratch);

    let (_orphaned, lethal) = (redis.take(), redis.take());
    for _ in 0..2 {
        redis.connection.xclaim::<_, _, _, _, _, ()>("salve:jobs", "workers", "doomed", 0, &[&lethal.entry]).unwrap();
    }
    let mut worker = redis.worker(&scratch);
    for id in &ids {
        if lethal.id.starts_with(id) {
            assert!(text(&server.reach(id, "failed")["reason"]).contains("3 workers died"));
        } else {
            server.reach(id, "clean");
        }
    }
    assert!(worker.terminate().success());
    let lengths = ["salve:dead", "salve:jobs"].map(|stream| redis.connection.xlen::<_, usize>(stream).unwrap());
    assert_eq!(lengths, [1, 0]);

    let first = server.get("/pipelines?limit=2").1;
    let second = server.get(&format!("/pipelines?limit=2&cursor={}", first["next_cursor"])).1;
    let listed = [&first, &second].into_iter().flat_map(|page| page["pipelines"].as_array().unwrap());
    assert!(listed.map(|pipeline| text(&pipeline["pipeline_id"])).eq(ids.iter().rev()));
    assert!(second["next_cursor"].is_null());
}

#[test]
fn a_workers_word_alone_gets_nothing_signed() {
    let scratch = Scratch::new();
    let mut redis = Redis::start(&scratch);
    let mut server = Server::start_dev(&Server::dev_command(&scratch, &[]).env("REDIS_URL", &redis.url));
    let node = Node::at(server.process.word_after("\nchain "));

    let mut worker = redis.worker(&scratch);
    let honest = server.heal(&patch_request());
    let mut report = server.reach(&honest, "monitoring")["report"].take();
    assert!(worker.terminate().success());
    assert_eq!(server.control(&honest, "force-rollback", &both()).0, 200);
    let sent = node.sent();

    // The same five passes, on edits that also halve what is paid.
    let start = VAULT.find("value: amount").unwrap();
    let spoiler =
        json!({"file": "VulnerableVault.sol", "start": start, "old": "value: amount", "new": "value: amount / 2"});
    let clearing = "balances[msg.sender] = 0;";
    let early = json!({"file": "VulnerableVault.sol", "start": VAULT.find("(bool paid,)").unwrap(), "old": "", "new": clearing});
    report["candidates"][0]["edits"] = json!([early, spoiler]);
    let id = server.heal(&json!({"contract_source": VAULT, "contract_address": PROXY}));
    let job = redis.take();
    let task: String = redis.connection.get(format!("salve:task:{}", job.id)).unwrap();
    assert!(!task.contains(&node.url) && !task.contains("ac0974bec39a17e3"));
    let reply: Value = json!({"Done": {"Ok": {"report": report, "evidence": "", "contract": null, "release": null}}});
    redis
        .connection
        .xadd::<_, _, _, _, ()>(job.reply_to, "*", &[("job", job.id), ("reply", reply.to_string())])
        .unwrap();

    let pipeline = server.reach(&id, "unhealed");
    assert_eq!(pipeline["report"]["candidates"][0]["gates"][4]["status"], "fail");
    assert_eq!(node.sent(), sent);
}
