//! Searches served by Qdrant, with one collection for each partition.
//!
//! SQLite stays the record: Qdrant gets vectors and ids only, and is filled again if it is lost.

use std::{
    collections::{HashMap, HashSet},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use qdrant_client::{
    Payload, Qdrant, QdrantError,
    qdrant::{
        CreateCollectionBuilder, Distance, PointStruct, QueryBatchPointsBuilder, QueryPointsBuilder, ScoredPoint,
        UpsertPointsBuilder, VectorParamsBuilder, point_id::PointIdOptions,
    },
};
use uuid::Uuid;

use crate::{Embedding, Entry, KbError, MOST_MATCHES, Partition, embedding::DIMENSIONS};

/// A request of this many vectors is about 1 MB.
const BATCH: usize = 128;
/// Points of entries that have moved or belong to another installation take places too, and are passed over.
const POINTS_PER_QUERY: u64 = 64;

pub(crate) struct Index {
    url: String,
    api_key: Option<String>,
    /// The points that this process has sent.
    sent: Mutex<HashSet<(Partition, String)>>,
}

impl Index {
    pub(crate) fn new(url: &str, api_key: Option<String>) -> Result<Self, KbError> {
        if !url.starts_with("http://") && !url.starts_with("https://") {
            return Err(KbError::Qdrant("the address is not an http or https URL".into()));
        }
        Ok(Self { url: url.to_owned(), api_key, sent: Mutex::default() })
    }

    pub(crate) fn ping(&self) -> Result<(), KbError> {
        self.run(async |client| client.collection_exists(collection(Partition::Bugs)).await.map(drop))
    }

    /// For each query, the indexes in `entries` of the nearest, with their similarity.
    pub(crate) fn search(
        &self,
        partition: Partition,
        entries: &[Entry],
        queries: &[Embedding],
        least: f32,
    ) -> Result<Vec<Vec<(usize, f32)>>, KbError> {
        let name = collection(partition);
        let by_point: HashMap<String, usize> = entries.iter().map(point_id).zip(0..).collect();
        let known = |point: ScoredPoint| match point.id?.point_id_options? {
            PointIdOptions::Uuid(id) => Some((*by_point.get(&id)?, point.score)),
            PointIdOptions::Num(_) => None,
        };
        self.run(async |client| {
            self.fill(client, partition, entries).await?;
            let mut nearest = Vec::new();
            for batch in queries.chunks(BATCH) {
                let query = |it: &Embedding| {
                    QueryPointsBuilder::new(&name)
                        .query(it.dense())
                        .score_threshold(least)
                        .limit(POINTS_PER_QUERY)
                        .build()
                };
                let request = QueryBatchPointsBuilder::new(&name, batch.iter().map(query).collect::<Vec<_>>());
                let results = client.query_batch(request).await?.result.into_iter();
                nearest.extend(results.map(|it| it.result.into_iter().filter_map(known).take(MOST_MATCHES).collect()));
            }
            Ok(nearest)
        })
    }

    async fn fill(&self, client: &Qdrant, partition: Partition, entries: &[Entry]) -> Result<(), QdrantError> {
        let name = collection(partition);
        if !client.collection_exists(&name).await? {
            self.sent.lock().retain(|(of, _)| *of != partition);
            let vectors = VectorParamsBuilder::new(DIMENSIONS as u64, Distance::Cosine);
            let created = client.create_collection(CreateCollectionBuilder::new(&name).vectors_config(vectors)).await;
            // Another process may have got there first.
            if created.is_err() && !client.collection_exists(&name).await? {
                return created.map(drop);
            }
        }
        let unsent: Vec<&Entry> =
            entries.iter().filter(|it| !self.sent.lock().contains(&(partition, point_id(it)))).collect();
        for batch in unsent.chunks(BATCH) {
            let points = batch.iter().map(|it| PointStruct::new(point_id(it), it.embedding.dense(), Payload::new()));
            client.upsert_points(UpsertPointsBuilder::new(&name, points.collect::<Vec<_>>()).wait(true)).await?;
            self.sent.lock().extend(batch.iter().map(|entry| (partition, point_id(entry))));
        }
        Ok(())
    }

    /// The work is on a thread of its own, since the caller's may be inside a runtime.
    fn run<T: Send>(&self, work: impl AsyncFnOnce(&Qdrant) -> Result<T, QdrantError> + Send) -> Result<T, KbError> {
        let connect_and_work = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            // The check of versions would print to stdout.
            let config = Qdrant::from_url(&self.url).api_key(self.api_key.clone()).skip_compatibility_check();
            runtime.block_on(async { work(&config.timeout(Duration::from_secs(30)).build()?).await })
        };
        let result = thread::scope(|scope| scope.spawn(connect_and_work).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error: QdrantError| {
            let cause = match error {
                QdrantError::ResponseError { status } => status.message().to_owned(),
                other => other.to_string(),
            };
            KbError::Qdrant(cause.replace(self.url.trim_end_matches('/'), "QDRANT_URL"))
        })
    }
}

fn collection(partition: Partition) -> String {
    format!("salve-{partition}")
}

/// Qdrant takes only numbers and UUIDs as ids.
fn point_id(entry: &Entry) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, &[entry.id.as_bytes(), &entry.embedding.to_bytes()].concat()).to_string()
}
