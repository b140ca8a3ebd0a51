//! The child's side: a line of JSON for each task on stdin, and for each event and result on stdout.

use std::{
    io::{self, Write},
    sync::{Arc, mpsc},
    thread,
};

use parking_lot::Mutex;
use salve_core::Events;
use salve_exec::tools;
use salve_kb::Kb;
use salve_llm::Models;
use serde_json::Value;

use super::{Said, Told, work};

/// Runs tasks until the parent closes stdin. With `yielding`, it and its compilers run at a lower priority.
pub fn serve_parent(yielding: bool) -> io::Result<()> {
    if yielding {
        let current = rustix::process::getpriority_process(None)?;
        rustix::process::setpriority_process(None, current + 5)?;
    }
    let (task_sender, tasks) = mpsc::channel();
    let (answer_sender, answers) = mpsc::channel();
    let reader = thread::spawn(move || -> io::Result<()> {
        for line in io::stdin().lines() {
            // A receiver is gone only once the process is ending.
            match serde_json::from_str(&line?)? {
                Told::Run { task, models, rewards } => drop(task_sender.send((task, models, rewards))),
                Told::Answer(answer) => drop(answer_sender.send(answer)),
            }
        }
        Ok(())
    });

    let parent = Arc::new(Parent(Mutex::new(answers)));
    let installer = Arc::clone(&parent);
    tools::delegate_installs(move |packages, version| {
        let packages = packages.iter().map(ToString::to_string).collect();
        installer.ask(&Said::Install { packages, version: version.to_owned() }).map(drop)
    });
    // If the parent is gone, writing the result ends the loop.
    let events = Events::new(|event| drop(say(&Said::Event(event))));

    for (mut task, models, rewards) in tasks {
        let (asker, searcher) = (Arc::clone(&parent), Arc::clone(&parent));
        task.options.models = models.map(|names| {
            Models::relayed(names, move |role, prompt| asker.ask(&Said::Ask { role, prompt: prompt.clone() }))
        });
        let knowledge = Kb::relayed(rewards, move |partition, queries, least| {
            let matches = searcher.ask(&Said::Search { partition, queries: queries.to_vec(), least })?;
            serde_json::from_value(matches).map_err(|error| error.to_string())
        });
        task.options.verify.knowledge = knowledge.map_err(io::Error::other)?;
        let result = work::run(*task, &events).map(Box::new).map_err(|error| error.to_string());
        say(&Said::Done(result))?;
    }
    reader.join().map_err(|_| io::Error::other("the reader of stdin panicked"))?
}

/// The parent's answers. The lock keeps one question open at a time.
struct Parent(Mutex<mpsc::Receiver<Result<Value, String>>>);

impl Parent {
    fn ask(&self, question: &Said) -> Result<Value, String> {
        let answers = self.0.lock();
        say(question).map_err(|error| error.to_string())?;
        answers.recv().map_err(|_| "the server has stopped".to_owned())?
    }
}

fn say(message: &Said) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    io::stdout().lock().write_all(line.as_bytes())
}
