use std::{
    fs,
    io::{self, BufRead, BufReader},
    net::TcpListener,
    time::Duration,
};

use salve_exec::{Anvil, AnvilOptions, ExecError, Program, Sandbox, tools};

fn shell(script: &str) -> Program {
    Program::new("sh").args(["-c", script])
}

#[test]
fn a_child_inherits_no_settings() {
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
    let output = Program::new("env").env("GIVEN", "1").run().unwrap().stdout_text();
    assert!(output.contains("GIVEN=1") && !output.contains("CARGO"), "{output}");
}

#[test]
fn large_input_and_output_do_not_deadlock() {
    let input = vec![b'x'; 4 << 20];
    assert_eq!(Program::new("cat").stdin(input.clone()).run().unwrap().stdout, input);
}

#[test]
fn a_slow_program_is_stopped_with_its_children() {
    let result = shell("sleep 600 & sleep 600").timeout(Duration::from_millis(50)).run();
    assert!(matches!(result, Err(ExecError::TimedOut { .. })));
}

#[test]
fn dropping_a_program_kills_its_grandchildren() {
    let mut running = shell("sleep 600 & echo started; wait").spawn().unwrap();
    let mut stdout = BufReader::new(running.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    drop(running);
    // The pipe ends only when its last writer, the grandchild, is gone.
    assert_eq!(io::read_to_string(stdout).unwrap(), "");
}

#[test]
fn memory_is_capped() {
    let hungry = Program::new("node").args(["-e", "Buffer.alloc(900e6, 1)"]);
    assert!(!hungry.memory(500 << 20).run().unwrap().status.success());
    assert!(Program::new("node").args(["-e", "0"]).memory(500 << 20).run().unwrap().status.success());
}

#[test]
fn a_missing_program_is_named() {
    let error = Program::new("no-such-program").run().unwrap_err();
    assert!(error.to_string().contains("`no-such-program` was not found"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_sandbox_allows_only_its_folders_and_no_sockets() {
    let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(outside.path().join("secret"), "key").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = Sandbox { read: vec![], write: vec![inside.path().to_owned()] };
    let works = |program: Program| program.cwd(inside.path()).sandbox(sandbox.clone()).run().unwrap().status.success();
    let port = listener.local_addr().unwrap().port();
    let connect = Program::new("node").args(["-e", &format!("net.connect({port}, '127.0.0.1', process.exit)")]);

    assert!(works(shell("echo a > file && cat file")));
    assert!(works(Program::new("node").args(["-e", "child_process.execSync('true')"])));
    assert!(!works(Program::new("cat").arg(outside.path().join("secret"))));
    assert!(!works(Program::new("touch").arg(outside.path().join("new"))));
    assert!(connect.run().unwrap().status.success());
    assert!(!works(connect.clone()));
    assert!(!works(connect.private_loopback()), "a private loopback is not the machine's");
    let own =
        "s = net.createServer().listen(0, '127.0.0.1', () => net.connect(s.address().port, '127.0.0.1', process.exit))";
    assert!(works(Program::new("node").args(["-e", own]).private_loopback()));
    assert!(fs::read(outside.path().join("secret")).is_ok(), "the test itself must stay unconfined");
}

#[test]
fn anvil_starts_and_names_a_taken_port() {
    let anvil = Anvil::start(AnvilOptions::default()).unwrap();
    let second = Anvil::start(AnvilOptions { port: anvil.port(), args: vec![] });
    assert!(matches!(second, Err(ExecError::PortInUse(port)) if port == anvil.port()));
}

#[test]
fn only_exact_versions_are_installed() {
    assert!(tools::solc_js("file:../elsewhere").unwrap_err().to_string().contains("not of the form"));
}
