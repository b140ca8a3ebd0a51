//! Runs pipelines. All that it knows of one is in the store, so a restart goes on from the last finished step.

mod control;
mod drive;
mod orders;
mod watching;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

pub use control::{ApprovalRequest, Command, Controlled};
pub(crate) use orders::PendingOrder;
use parking_lot::Mutex;
use salve_chain::{Chain, ChainError, Key};
use salve_core::{Event, Phase, Stage};
use salve_heal::HealOptions;
use salve_kb::Kb;
use serde::de::DeserializeOwned;
use tokio::{sync::OwnedMutexGuard, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    PipelineError, Status, Submission, Summary,
    analysis::Analysts,
    queue::Dispatcher,
    store::{
        Admission, Change, Durability, Store, StoreError,
        parts::{HANDOVER, NETWORK, ORDER, Part, STAGES, UPGRADED},
    },
};

type Result<T> = std::result::Result<T, PipelineError>;

/// How often to look again at what gives no signal: a node that is away, another process's reservation.
const POLL: Duration = Duration::from_secs(1);
/// The same for what may take days, and costs many requests each time: a Safe, a timelock, an account to be funded.
const SLOW_POLL: Duration = Duration::from_secs(10);

pub struct EngineOptions {
    pub store: Store,
    /// Without one, pipelines stop after the gates.
    pub chain: Option<Chain>,
    pub analysts: Analysts,
    /// Sends the search for a patch to workers.
    pub dispatcher: Option<Dispatcher>,
    /// What a request's own options are laid over. Its knowledge base learns from every pipeline.
    pub heal: HealOptions,
    pub max_unfinished: u32,
    /// Names that sign with a key of their own, in place of a wallet. For a local chain only.
    pub stand_ins: BTreeMap<String, Key>,
    /// On a local chain, mine a block this often during a watch.
    pub mine_every: Option<Duration>,
}

pub struct Submitter<'a> {
    pub name: &'a str,
    pub idempotency_key: Option<&'a str>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine {
    options: Arc<EngineOptions>,
    turns: Arc<Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Engine {
    /// Also resumes every pipeline and order that the last run left unfinished.
    pub fn start(options: EngineOptions) -> Result<Self> {
        let (turns, tasks, stopping) = Default::default();
        let engine = Self { options: Arc::new(options), turns, tasks, stopping };
        for pipeline in engine.store().unfinished()? {
            engine.spawn(engine.clone().drive(pipeline.pipeline_id));
        }
        for id in engine.store().holders(ORDER)? {
            drop(engine.follow_order(&id));
        }
        Ok(engine)
    }

    pub fn store(&self) -> &Store {
        &self.options.store
    }

    pub fn kb(&self) -> &Kb {
        &self.options.heal.verify.knowledge
    }

    pub fn chain(&self) -> Option<&Chain> {
        self.options.chain.as_ref()
    }

    pub fn heal_options(&self) -> HealOptions {
        self.options.heal.clone()
    }

    pub fn max_unfinished(&self) -> u32 {
        self.options.max_unfinished
    }

    pub fn has_stand_in(&self, name: &str) -> bool {
        self.options.stand_ins.contains_key(name)
    }

    /// Whether Redis answers, if it is used.
    pub fn queue_is_connected(&self) -> Option<bool> {
        self.options.dispatcher.as_ref().map(Dispatcher::is_connected)
    }

    /// Returns the pipeline's id once the submission is safely on disk.
    pub fn submit(&self, mut submission: Submission, submitter: &Submitter<'_>) -> Result<String> {
        // Not stored with it: the analysis gets the knowledge base as it is by then.
        submission.options.verify.knowledge = Kb::default();
        let network = self.chain().map(|chain| &chain.network().identity);
        if submission.address.is_some() && network.is_none() {
            let advice = "this server has no chain; leave `contract_address` out, or start it with RPC_URL";
            return Err(PipelineError::BadRequest(advice.into()));
        }
        let network = network.filter(|_| submission.address.is_some());
        match self.store().admit(&submission, network, submitter, self.max_unfinished())? {
            Admission::New(id) => {
                self.spawn(self.clone().drive(id.clone()));
                Ok(id)
            }
            Admission::Repeated(id) => Ok(id),
            Admission::KeyReused => Err(conflict("this Idempotency-Key was used for a different request")),
            Admission::Full => Err(PipelineError::QueueFull(self.max_unfinished())),
        }
    }

    pub fn summary(&self, id: &str) -> Result<Summary> {
        self.store().summary(id)?.ok_or(PipelineError::NotFound)
    }

    /// Removes a finished pipeline's source, results and events. Its audit entries stay.
    pub async fn delete(&self, id: &str, actor: &str) -> Result<()> {
        let _turn = self.turn_soon(id).await?;
        if !self.summary(id)?.status.is_finished() || self.store().get(id, ORDER)?.is_some() {
            return Err(conflict("this pipeline is still at work; wait for it to end, or reject it, before deleting"));
        }
        self.store().delete(id, actor)?;
        self.options.analysts.forget();
        Ok(())
    }

    /// Ends a pipeline for whoever runs this process, unless something has gone out for it. Says whether it has ended.
    pub async fn abandon(&self, id: &str, reason: &str) -> Result<bool> {
        let _turn = self.turn_soon(id).await?;
        if !self.has_gone_out(id)? {
            self.fail(id, reason)?;
        }
        Ok(self.summary(id)?.status.is_finished())
    }

    /// Resolves once the pipeline has finished.
    pub async fn finished(&self, id: &str) -> Result<()> {
        self.until(id, Duration::MAX, || Ok(self.summary(id)?.status.is_finished())).await
    }

    /// Stops every pipeline where it is, and ends the children. The next start resumes them.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.options.analysts.forget();
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Held while a pipeline's next move is decided and made, so that no pause or order crosses a send.
    async fn turn(&self, id: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut turns = self.turns.lock();
            turns.retain(|_, lock| lock.strong_count() > 0);
            let lock = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(id.to_owned(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }

    /// The same for a caller who needs an answer.
    async fn turn_soon(&self, id: &str) -> Result<OwnedMutexGuard<()>> {
        let turn = timeout(Duration::from_secs(30), self.turn(id)).await;
        turn.map_err(|_| conflict("a transaction of this pipeline is waiting to be mined; try again when it is"))
    }

    /// Asks `holds` whenever the pipeline changes, and at least once in `every`.
    async fn until(&self, id: &str, every: Duration, holds: impl Fn() -> Result<bool>) -> Result<()> {
        let mut changes = self.store().changes(id);
        while !holds()? {
            let _ = timeout(every, changes.changed()).await;
        }
        Ok(())
    }

    fn is_local(&self) -> bool {
        self.chain().is_some_and(|chain| chain.network().local)
    }

    fn poll_interval(&self, waits_for_people: bool) -> Duration {
        if waits_for_people && !self.is_local() { SLOW_POLL } else { POLL }
    }

    async fn unpaused(&self, id: &str) -> Result<()> {
        self.until(id, Duration::MAX, || Ok(self.summary(id)?.status != Status::Paused)).await
    }

    fn require<T: DeserializeOwned>(&self, id: &str, part: Part<T>) -> Result<T> {
        self.store().get(id, part)?.ok_or(PipelineError::NotFound)
    }

    fn commit(
        &self,
        id: &str,
        work: impl FnOnce(&mut Change<'_>) -> std::result::Result<(), StoreError>,
    ) -> Result<()> {
        Ok(self.store().change(id, Durability::Synced, work)?)
    }

    /// The chain, if it is the one that this pipeline began on.
    fn chain_of(&self, id: &str) -> Result<&Chain> {
        let chain = self.chain().ok_or_else(|| conflict("this server has no chain; start it with RPC_URL"))?;
        if self.store().get(id, NETWORK)?.is_some_and(|began| began != chain.network().identity) {
            return Err(conflict("this pipeline began on another chain than the one that salve is connected to now"));
        }
        Ok(chain)
    }

    /// Whether the upgrade has left salve's hands, in part or whole. From then on it must be followed to its end.
    fn has_gone_out(&self, id: &str) -> Result<bool> {
        let signed = self.chain().map(|chain| chain.transactions(id)).transpose()?.is_some_and(|sent| !sent.is_empty());
        Ok(signed || self.store().get(id, HANDOVER)?.is_some() || self.store().get(id, UPGRADED)?.is_some())
    }

    /// Frees the proxy first: after a crash in between, the pipeline only takes it again.
    fn conclude(&self, id: &str, status: Status, event: Event) -> Result<()> {
        self.release(id)?;
        self.commit(id, |change| change.advance(status, event))
    }

    fn release(&self, id: &str) -> Result<()> {
        Ok(self.chain().map_or(Ok(()), |chain| chain.release(id))?)
    }

    fn fail(&self, id: &str, reason: &str) -> Result<()> {
        self.conclude(id, Status::Failed, Event::new(self.stage(id)?, Phase::Failed, reason))
    }

    /// The stage that spoke last.
    fn stage(&self, id: &str) -> Result<Stage> {
        let stages = self.store().get(id, STAGES)?.unwrap_or_default();
        Ok(stages.into_iter().max_by(|a, b| a.updated_at.cmp(&b.updated_at)).map_or(Stage::Detect, |last| last.stage))
    }
}

/// Whether a fault, though not transient, is one to wait out rather than leave a transaction unfollowed.
fn may_pass(error: &ChainError) -> bool {
    use ChainError::{BadAnswer, Journal, Rejected, Unfunded};
    matches!(error, Rejected { .. } | BadAnswer { .. } | Unfunded { .. } | Journal(_))
}

fn conflict(message: impl Into<String>) -> PipelineError {
    PipelineError::Conflict(message.into())
}
