//! A private anvil on loopback.

use std::{
    io::{self, BufRead, BufReader},
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::Duration,
};

use crate::{ExecError, Program, Running, tools};

#[derive(Clone, Debug, Default)]
pub struct AnvilOptions {
    /// 0 takes any free port.
    pub port: u16,
    pub args: Vec<String>,
}

/// Stops when dropped.
#[derive(Debug)]
pub struct Anvil {
    port: u16,
    process: Running,
}

impl Anvil {
    /// Returns once it listens.
    pub fn start(options: AnvilOptions) -> Result<Self, ExecError> {
        let mut process = Program::new(tools::anvil()?)
            .args(["--host", &Ipv4Addr::LOCALHOST.to_string(), "--port", &options.port.to_string()])
            .args(&options.args)
            .env("NO_COLOR", "1")
            .spawn()?;
        let (Some(stdout), Some(mut stderr)) = (process.stdout.take(), process.stderr.take()) else {
            return Err(ExecError::Anvil("its output cannot be read".to_owned()));
        };

        let mut stdout = BufReader::new(stdout);
        let listening = process.within(Duration::from_secs(120), || {
            let mut lines = (&mut stdout).lines().map_while(Result::ok);
            lines.find_map(|line| line.strip_prefix("Listening on ")?.trim().parse::<SocketAddr>().ok())
        });
        let Some(address) = listening.flatten() else {
            let said = io::read_to_string(stderr).unwrap_or_default();
            if said.contains("Address already in use") {
                return Err(ExecError::PortInUse(options.port));
            }
            return Err(ExecError::Anvil(said.trim().to_owned()));
        };
        // anvil logs every request, and would stall on a full pipe.
        thread::spawn(move || io::copy(&mut stdout, &mut io::sink()));
        thread::spawn(move || io::copy(&mut stderr, &mut io::sink()));
        Ok(Self { port: address.port(), process })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn ws_url(&self) -> String {
        format!("ws://127.0.0.1:{}", self.port)
    }
}
