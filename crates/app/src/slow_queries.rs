//! PostgreSQL's slowest statements, as a log to repair from.

use std::{error::Error, time::Duration};

use rustls_platform_verifier::ConfigVerifierExt;
use salve_core::redact;
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::AppError;

/// The counters are cumulative, with a row for each user, so they are summed. Takes PostgreSQL 13 or later.
const SLOWEST: &str = "
    SELECT min(query), sum(calls)::int8, (sum(total_exec_time) / sum(calls))::float8 AS mean
    FROM pg_stat_statements
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND calls > 0 AND queryid IS NOT NULL AND query ~* '^\\s*(select|insert|update|delete|with)\\M'
      AND query NOT LIKE '%pg_stat_statements%'
    GROUP BY queryid
    HAVING sum(total_exec_time) / sum(calls) >= $1
    ORDER BY sum(total_exec_time) DESC
    LIMIT 5";

/// One line for each statement whose mean time is `slow` or more, the costliest first.
pub async fn read(database_url: &str, slow: Duration) -> Result<Vec<String>, AppError> {
    let failed = |error: &(dyn Error + 'static)| {
        let causes = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
        AppError::Postgres(redact(&causes.collect::<Vec<_>>().join(": ")))
    };
    let mut config: Config = database_url.parse().map_err(|error| failed(&error))?;
    let tls = MakeRustlsConnect::new(rustls::ClientConfig::with_platform_verifier().map_err(|error| failed(&error))?);
    let connected = config.connect_timeout(Duration::from_secs(20)).connect(tls).await;
    let (client, connection) = connected.map_err(|error| failed(&error))?;
    tokio::spawn(connection);

    let rows = client.query(SLOWEST, &[&(slow.as_secs_f64() * 1000.0)]).await.map_err(|error| failed(&error))?;
    let line = |row: &tokio_postgres::Row| {
        let (query, calls, mean): (&str, i64, f64) = (row.get(0), row.get(1), row.get(2));
        redact(&format!(
            "Slow query, {mean:.0} ms on average over {calls} calls: {}",
            query.split_whitespace().collect::<Vec<_>>().join(" ")
        ))
    };
    Ok(rows.iter().map(line).collect())
}
