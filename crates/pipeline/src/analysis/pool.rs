//! The parent's side: a few long-lived children, so that their compilers stay warm.

use std::{env, fs, io, mem, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use salve_core::{Events, Phase, Stage};
use salve_exec::{Program, Running, Sandbox, tools};
use salve_llm::{Models, Role};
use salve_solidity::compile::compiler_stores;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::{Semaphore, SemaphorePermit},
    task::{self, JoinHandle},
    time::{Instant, sleep, timeout},
};

use super::{Analysis, CHILD_COMMAND, Said, Task, Told};

/// Caches grow with each task, so a child is replaced after this many.
const TASKS_PER_CHILD: u32 = 50;
/// A child holds its compilers, hundreds of megabytes each.
const IDLE_LIFE: Duration = Duration::from_secs(300);
const MAX_LINE_BYTES: u64 = 64 << 20;
const MAX_EVENTS: usize = 5_000;
const INSTALLABLE: [&str; 3] = ["solc", "@openzeppelin/contracts", "@openzeppelin/contracts-upgradeable"];
const OPTIONAL_TOOLS: [&str; 6] = ["solc", "slither", "myth", "echidna", "crytic-compile", "forge"];

#[derive(Clone, Debug)]
pub enum Trust {
    /// The user's own source, on their own machine. The child has limits and no secrets.
    Own,
    /// Anyone's source. The child also has no network, and writes only in a folder of its own under `scratch`.
    Untrusted { scratch: PathBuf },
}

#[derive(Clone, Debug)]
pub struct Limits {
    /// Tasks at once.
    pub slots: usize,
    /// For one task.
    pub time: Duration,
    /// For each process, in bytes.
    pub memory: u64,
}

pub struct Analysts {
    program: PathBuf,
    trust: Trust,
    limits: Limits,
    models: Option<Models>,
    slots: Semaphore,
    idle: Arc<Mutex<Vec<(Child, Instant)>>>,
}

/// The right to run one task. They are given out in the order asked for.
pub(crate) struct Slot<'a> {
    analysts: &'a Analysts,
    _permit: SemaphorePermit<'a>,
}

struct Child {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    last_words: JoinHandle<String>,
    tasks: u32,
    process: Running,
    _scratch: Option<TempDir>,
}

impl Analysts {
    /// The children run this same program, with `CHILD_COMMAND`.
    pub fn new(trust: Trust, limits: Limits, models: Option<Models>) -> io::Result<Self> {
        if let Trust::Untrusted { scratch } = &trust {
            fs::create_dir_all(scratch)?;
            fs::create_dir_all(tools::cache_dir())?;
            Self::check_sandbox()?;
        }
        let slots = Semaphore::new(limits.slots);
        Ok(Self { program: env::current_exe()?, trust, limits, models, slots, idle: Arc::default() })
    }

    /// Whether this system can confine a child.
    pub fn check_sandbox() -> io::Result<()> {
        Program::new("true").sandbox(Sandbox::default()).run().map(drop).map_err(io::Error::other)
    }

    pub(crate) async fn slot(&self) -> Slot<'_> {
        Slot { analysts: self, _permit: self.slots.acquire().await.expect("the semaphore is never closed") }
    }

    /// Ends the idle children, and with them what they remember of earlier tasks.
    pub(crate) fn forget(&self) {
        self.idle.lock().clear();
    }

    fn keep(&self, child: Child) {
        self.idle.lock().push((child, Instant::now()));
        let idle = Arc::downgrade(&self.idle);
        tokio::spawn(async move {
            sleep(IDLE_LIFE).await;
            if let Some(idle) = idle.upgrade() {
                idle.lock().retain(|(_, since)| since.elapsed() < IDLE_LIFE);
            }
        });
    }

    fn take_child(&self) -> io::Result<Child> {
        let idle = self.idle.lock().pop();
        // One that died while idle is no fault of the next task.
        let alive = idle.and_then(|(mut child, _)| matches!(child.process.exit_status(), Ok(None)).then_some(child));
        alive.map_or_else(|| task::block_in_place(|| self.start_child()), Ok)
    }

    fn start_child(&self) -> io::Result<Child> {
        let mut program = Program::new(&self.program).arg(CHILD_COMMAND).memory(self.limits.memory);
        // Neither a `.env` nor a `salve.toml` is the child's to read.
        program = program.cwd("/").env("SALVE_CONFIG", "/dev/null").env("SALVE_CACHE", tools::cache_dir());
        let mut sandbox = Sandbox { read: vec![tools::cache_dir()], write: Vec::new() };
        for (tool, path) in OPTIONAL_TOOLS.iter().filter_map(|tool| Some((tool, tools::find(tool)?))) {
            program = program.env(format!("SALVE_{}", tool.to_uppercase().replace('-', "_")), &path);
            sandbox = sandbox.with_program(&path);
        }

        let mut own_folder = None;
        if let Trust::Untrusted { scratch } = &self.trust {
            let folder = own_folder.insert(tempfile::tempdir_in(scratch)?).path();
            sandbox.read.extend(compiler_stores());
            sandbox.write.push(folder.to_owned());
            program = program.cwd(folder).env("TMPDIR", folder).env("SALVE_BUILD_CACHE", folder);
            program = program.arg("--yielding").sandbox(sandbox);
        }

        let mut process = program.spawn().map_err(io::Error::other)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        Ok(Child {
            stdin: ChildStdin::from_std(stdin)?,
            stdout: BufReader::new(ChildStdout::from_std(stdout)?),
            last_words: tokio::spawn(last_words(ChildStderr::from_std(stderr)?)),
            tasks: 0,
            process,
            _scratch: own_folder,
        })
    }

    /// `Err` means that the child broke, and `Ok(Err)` that the task did.
    async fn converse(
        &self,
        child: &mut Child,
        mut task: Task,
        events: &Events,
    ) -> io::Result<Result<Analysis, String>> {
        let models = self.models.as_ref().map(|models| [Role::Review, Role::Code].map(|role| models.name(role).into()));
        // The child searches it through this process, which can reach Qdrant and notes the entries that are used.
        let knowledge = mem::take(&mut task.options.verify.knowledge);
        let rewards = match task::block_in_place(|| knowledge.rewards()) {
            Ok(rewards) => rewards,
            Err(error) => return Ok(Err(error.to_string())),
        };
        child.tell(&Told::Run { task: Box::new(task), models, rewards }).await?;
        let mut events_left = MAX_EVENTS;
        loop {
            let answer = match child.hear().await? {
                Said::Done(result) => return Ok(result.map(|analysis| *analysis)),
                Said::Event(event) => {
                    events_left = events_left.saturating_sub(1);
                    if events_left > 0 {
                        events.emit(event);
                    }
                    continue;
                }
                Said::Install { packages, version } => {
                    events.say(Stage::Detect, Phase::Progress, format!("installing {} {version}", packages.join(", ")));
                    task::spawn_blocking(move || install(&packages, &version))
                }
                Said::Search { partition, queries, least } => {
                    let knowledge = knowledge.clone();
                    task::spawn_blocking(move || {
                        let matches = knowledge.search(partition, &queries, least);
                        matches.map(|matches| json!(matches)).map_err(|error| error.to_string())
                    })
                }
                Said::Ask { role, prompt } => {
                    let models = self.models.clone().ok_or("no model is configured");
                    task::spawn_blocking(move || models?.ask(role, &prompt).map_err(|error| error.to_string()))
                }
            };
            child.tell(&Told::Answer(answer.await?)).await?;
        }
    }
}

impl Slot<'_> {
    /// Dropping the future kills the child. The error is a message for the user.
    pub(crate) async fn run(self, task: Task, events: &Events) -> Result<Analysis, String> {
        let analysts = self.analysts;
        let mut child = analysts.take_child().map_err(|error| format!("cannot start the analysis: {error}"))?;
        match timeout(analysts.limits.time, analysts.converse(&mut child, task, events)).await {
            Ok(Ok(result)) => {
                child.tasks += 1;
                if child.tasks < TASKS_PER_CHILD {
                    analysts.keep(child);
                }
                result
            }
            Ok(Err(cause)) => {
                drop(child.process);
                let said = child.last_words.await.ok().filter(|said| !said.is_empty());
                Err(format!(
                    "the analysis stopped without a result ({}). If the source needs more than {} MiB, raise \
                     `analysis_memory_mb` under [server]; otherwise this is a fault in salve",
                    said.unwrap_or_else(|| cause.to_string()),
                    analysts.limits.memory >> 20
                ))
            }
            Err(_) => Err(format!(
                "the analysis passed its limit of {} s, and was stopped; submit fewer files, or raise \
                 `analysis_seconds` under [server]",
                analysts.limits.time.as_secs()
            )),
        }
    }
}

impl Child {
    async fn tell(&mut self, message: &Told) -> io::Result<()> {
        self.stdin.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    async fn hear(&mut self) -> io::Result<Said> {
        let mut line = Vec::new();
        if (&mut self.stdout).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::Error::other("its process was killed"));
        }
        Ok(serde_json::from_slice(&line)?)
    }
}

fn install(packages: &[String], version: &str) -> Result<Value, String> {
    let packages: Vec<&str> = packages.iter().map(String::as_str).collect();
    if packages.is_empty() || !packages.iter().all(|package| INSTALLABLE.contains(package)) {
        return Err(format!("an analysis may install only {}", INSTALLABLE.join(", ")));
    }
    match tools::install(&packages, version) {
        Ok(_) => Ok(Value::Null),
        // The child wraps the cause in the same advice.
        Err(salve_exec::ExecError::Install { cause, .. }) => Err(cause),
        Err(error) => Err(error.to_string()),
    }
}

/// Drains the child's stderr, and keeps the end of it.
async fn last_words(mut stderr: ChildStderr) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; 1024]);
    while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
        kept.extend_from_slice(&chunk[..read]);
        kept.drain(..kept.len().saturating_sub(600));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
