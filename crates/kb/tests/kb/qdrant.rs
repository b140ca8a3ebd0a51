//! Searches through Qdrant's own gRPC definitions, served from memory on loopback.

use std::{collections::HashMap, sync::Arc};

use ::qdrant_client::qdrant::{
    collections_server::{Collections, CollectionsServer},
    points_server::{Points, PointsServer},
    *,
};
use parking_lot::Mutex;
use salve_core::Class;
use salve_kb::{ALIKE, Embedding, Entry, Kb, KbSettings, Partition};
use tonic::{Request, Response, Status};

/// The points of each collection.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<HashMap<String, Vec<PointStruct>>>>);

/// Implements a service with the given methods, and refuses the listed ones.
macro_rules! service {
    ($service:ident { $($served:tt)* } refuses { $($name:ident($request:ty) -> $response:ty,)* }) => {
        #[tonic::async_trait]
        impl $service for Server {
            $($served)*
            $(async fn $name(&self, _: Request<$request>) -> Result<Response<$response>, Status> {
                Err(Status::unimplemented(stringify!($name)))
            })*
        }
    };
}

service! {
    Collections {
        async fn collection_exists(
            &self,
            request: Request<CollectionExistsRequest>,
        ) -> Result<Response<CollectionExistsResponse>, Status> {
            if request.metadata().get("api-key").is_none_or(|key| key != "secret") {
                return Err(Status::unauthenticated("Invalid API key"));
            }
            let exists = self.0.lock().contains_key(&request.get_ref().collection_name);
            Ok(Response::new(CollectionExistsResponse { result: Some(CollectionExists { exists }), time: 0.0 }))
        }

        async fn create(&self, request: Request<CreateCollection>) -> Result<Response<CollectionOperationResponse>, Status> {
            self.0.lock().insert(request.into_inner().collection_name, Vec::new());
            Ok(Response::new(CollectionOperationResponse { result: true, time: 0.0 }))
        }
    } refuses {
        get(GetCollectionInfoRequest) -> GetCollectionInfoResponse,
        list(ListCollectionsRequest) -> ListCollectionsResponse,
        update(UpdateCollection) -> CollectionOperationResponse,
        delete(DeleteCollection) -> CollectionOperationResponse,
        update_aliases(ChangeAliases) -> CollectionOperationResponse,
        list_collection_aliases(ListCollectionAliasesRequest) -> ListAliasesResponse,
        list_aliases(ListAliasesRequest) -> ListAliasesResponse,
        collection_cluster_info(CollectionClusterInfoRequest) -> CollectionClusterInfoResponse,
        update_collection_cluster_setup(UpdateCollectionClusterSetupRequest) -> UpdateCollectionClusterSetupResponse,
        create_shard_key(CreateShardKeyRequest) -> CreateShardKeyResponse,
        delete_shard_key(DeleteShardKeyRequest) -> DeleteShardKeyResponse,
        list_shard_keys(ListShardKeysRequest) -> ListShardKeysResponse,
    }
}

service! {
    Points {
        async fn upsert(&self, request: Request<UpsertPoints>) -> Result<Response<PointsOperationResponse>, Status> {
            let request = request.into_inner();
            assert_eq!(request.wait, Some(true), "a search that follows would miss the points");
            let mut collections = self.0.lock();
            let points = collections.get_mut(&request.collection_name).ok_or(Status::not_found("no collection"))?;
            points.retain(|old| request.points.iter().all(|new| new.id != old.id));
            points.extend(request.points);
            Ok(Response::new(PointsOperationResponse::default()))
        }

        async fn query_batch(&self, request: Request<QueryBatchPoints>) -> Result<Response<QueryBatchResponse>, Status> {
            let request = request.into_inner();
            let collections = self.0.lock();
            let points = collections.get(&request.collection_name).ok_or(Status::not_found("no collection"))?;
            let result = request.query_points.iter().map(|query| BatchResult { result: nearest(points, query) }).collect();
            Ok(Response::new(QueryBatchResponse { result, ..Default::default() }))
        }
    } refuses {
        delete(DeletePoints) -> PointsOperationResponse,
        get(GetPoints) -> GetResponse,
        update_vectors(UpdatePointVectors) -> PointsOperationResponse,
        delete_vectors(DeletePointVectors) -> PointsOperationResponse,
        set_payload(SetPayloadPoints) -> PointsOperationResponse,
        overwrite_payload(SetPayloadPoints) -> PointsOperationResponse,
        delete_payload(DeletePayloadPoints) -> PointsOperationResponse,
        clear_payload(ClearPayloadPoints) -> PointsOperationResponse,
        create_field_index(CreateFieldIndexCollection) -> PointsOperationResponse,
        delete_field_index(DeleteFieldIndexCollection) -> PointsOperationResponse,
        create_vector_name(CreateVectorNameRequest) -> PointsOperationResponse,
        delete_vector_name(DeleteVectorNameRequest) -> PointsOperationResponse,
        search(SearchPoints) -> SearchResponse,
        search_batch(SearchBatchPoints) -> SearchBatchResponse,
        search_groups(SearchPointGroups) -> SearchGroupsResponse,
        scroll(ScrollPoints) -> ScrollResponse,
        recommend(RecommendPoints) -> RecommendResponse,
        recommend_batch(RecommendBatchPoints) -> RecommendBatchResponse,
        recommend_groups(RecommendPointGroups) -> RecommendGroupsResponse,
        discover(DiscoverPoints) -> DiscoverResponse,
        discover_batch(DiscoverBatchPoints) -> DiscoverBatchResponse,
        count(CountPoints) -> CountResponse,
        update_batch(UpdateBatchPoints) -> UpdateBatchResponse,
        query(QueryPoints) -> QueryResponse,
        query_groups(QueryPointGroups) -> QueryGroupsResponse,
        facet(FacetCounts) -> FacetResponse,
        search_matrix_pairs(SearchMatrixPoints) -> SearchMatrixPairsResponse,
        search_matrix_offsets(SearchMatrixPoints) -> SearchMatrixOffsetsResponse,
    }
}

fn nearest(points: &[PointStruct], query: &QueryPoints) -> Vec<ScoredPoint> {
    let Some(query::Variant::Nearest(VectorInput { variant: Some(vector_input::Variant::Dense(wanted)) })) =
        query.query.clone().and_then(|query| query.variant)
    else {
        panic!("not a dense query");
    };
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let scored = points.iter().map(|point| {
        let Some(vectors::VectorsOptions::Vector(Vector { vector: Some(vector::Vector::Dense(own)), .. })) =
            point.vectors.clone().and_then(|vectors| vectors.vectors_options)
        else {
            panic!("not a dense point");
        };
        let score = dot(&own.data, &wanted.data) / (dot(&own.data, &own.data) * dot(&wanted.data, &wanted.data)).sqrt();
        ScoredPoint { id: point.id.clone(), score, ..Default::default() }
    });
    let mut found: Vec<_> = scored.filter(|point| Some(point.score) >= query.score_threshold).collect();
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    found.truncate(query.limit.unwrap_or(10) as usize);
    found
}

fn open(url: &str, key: Option<String>) -> Kb {
    Kb::open(&KbSettings { data_dir: None, qdrant_url: Some(url.to_owned()), qdrant_api_key: key }).unwrap()
}

fn finds_a_new_entry(kb: &Kb) {
    let edit = Embedding::of_edit("+selfdestruct(payable(owner));\n");
    kb.add(Entry::new(Partition::BadFixes, Class::Logic, "gives up", edit.clone())).unwrap();
    let found = kb.search(Partition::BadFixes, &[edit, Embedding::of_edit("+x = y * z;\n")], ALIKE).unwrap();
    let titles: Vec<Vec<_>> = found.iter().map(|it| it.iter().map(|it| it.entry.title.as_str()).collect()).collect();
    assert_eq!(titles, [vec!["gives up"], vec![]]);
    assert_eq!(kb.health().unwrap().vectors, "qdrant");
}

#[test]
fn qdrant_serves_searches_and_is_filled_again_when_lost() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, server) = (format!("http://{}", listener.local_addr().unwrap()), Server::default());
    let services = tonic::transport::Server::builder()
        .add_service(CollectionsServer::new(server.clone()))
        .add_service(PointsServer::new(server.clone()));
    runtime.spawn(services.serve_with_incoming(tokio_stream::wrappers::TcpListenerStream::new(listener)));

    let kb = open(&url, Some("secret".into()));
    finds_a_new_entry(&kb);
    let stored = server.0.lock()["salve-bad-fixes"].len() as u64;
    assert_eq!(stored, kb.health().unwrap().partitions["bad-fixes"]);
    server.0.lock().clear();
    finds_a_new_entry(&kb);

    assert!(open(&url, None).health().unwrap_err().to_string().contains("Invalid API key"));
}

#[test]
#[ignore = "needs a Qdrant server, with its address in QDRANT_URL"]
fn a_real_qdrant_serves_searches() {
    finds_a_new_entry(&open(&std::env::var("QDRANT_URL").expect("QDRANT_URL"), std::env::var("QDRANT_API_KEY").ok()));
}
