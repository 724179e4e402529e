//! Exports whole lists and logs as files. They are streamed, so that a large file takes no more memory than a small
//! one.

use std::io;

use axum::{
    body::Body,
    extract::Path,
    http::{Uri, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::RepoPath;
use crate::{
    store::history::Window,
    web::{
        Refusal, Viewer,
        views::{Listed, Listing, Log},
    },
};

pub async fn csv<T: Listed>(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Result<Response, Refusal> {
    let heading = stream::iter([rows([T::COLUMNS.iter().map(ToString::to_string).collect()])]);
    let body = pages::<T>(&viewer, &name, &uri).await?.map(|page| rows(page?.into_iter().map(T::cells)));
    Ok(file::<T>("csv", "text/csv; charset=utf-8", Body::from_stream(heading.chain(body))))
}

pub async fn json<T: Listed>(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Result<Response, Refusal> {
    let mut separator = "";
    let items = pages::<T>(&viewer, &name, &uri).await?.map(move |page| {
        let mut text = String::new();
        for item in page? {
            text += &format!("{}\n{}", std::mem::replace(&mut separator, ","), serde_json::to_string(&item)?);
        }
        io::Result::Ok(text)
    });
    let text = |text: &str| stream::iter([Ok(text.to_owned())]);
    Ok(file::<T>("json", "application/json", Body::from_stream(text("[").chain(items).chain(text("\n]\n")))))
}

/// The log as plain text, as far as it has been written.
pub async fn log(viewer: Viewer, Path(id): Path<String>) -> Result<Response, Refusal> {
    let start = (viewer.log(&id).await?, 0);
    let parts = stream::try_unfold(start, |((scope, id), after)| async move {
        let log = Log::after(&scope, id, after).await;
        log.map(|log| (log.position > after).then_some((log.text, ((scope, id), log.position))))
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(parts)).into_response())
}

/// The first page is read at once, so that a bad filter is refused before the file begins. An error after that breaks
/// the connection, so that half a file is never taken for a whole one.
async fn pages<T: Listed>(
    viewer: &Viewer,
    name: &(String, String),
    uri: &Uri,
) -> Result<impl Stream<Item = io::Result<Vec<T>>> + use<T>, Refusal> {
    let (scope, listing) = (viewer.repo(name).await?, Listing::of::<T>(uri)?);
    let (filter, window) = (T::filter(&scope, &listing).await?, listing.window_for_export());
    let first = T::fetch(&scope, &filter, window).await?;
    let pages = stream::try_unfold((scope, filter, first), move |(scope, filter, page)| async move {
        let Some(before) = page.last().map(T::position) else { return Ok(None) };
        let next = T::fetch(&scope, &filter, Window { before, ..window }).await?;
        Ok(Some((page, (scope, filter, next))))
    });
    Ok(pages.map_err(|error: sqlx::Error| {
        tracing::error!("an export was cut short: {error}");
        io::Error::other("the export was cut short")
    }))
}

fn file<T: Listed>(extension: &str, media_type: &str, body: Body) -> Response {
    let name = format!("attachment; filename=\"{}.{extension}\"", T::NAME);
    ([(header::CONTENT_TYPE, media_type), (header::CONTENT_DISPOSITION, &name)], body).into_response()
}

fn rows(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(as_text))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// Quotes a cell that a spreadsheet would otherwise run as a formula.
fn as_text(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_wrote_stays_one_cell_of_text() {
        let cells = ["=1+1", "\t@cmd", "a,\"b\"\nc", "plain"].map(String::from).to_vec();
        assert_eq!(String::from_utf8(rows([cells]).unwrap()).unwrap(), "'=1+1,'\t@cmd,\"a,\"\"b\"\"\nc\",plain\n");
    }
}
