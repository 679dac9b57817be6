//! The few ways in which a request with a body is served. Reading and writing JSON can take a while, so it
//! happens away from the thread that runs the connections.

use std::fmt::Display;

use axum::body::{Body, Bytes};
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::post;

use super::intake::Intake;
use super::routes::Route;
use super::{Shared, json_response, json_text_response, parameter, stream};
use crate::api::native::slots::SlotAction;
use crate::api::{ReadEmbeddings, ReadRequest};
use crate::budget::{Lease, cost};
use crate::error::Result;
use crate::field::Field;
use crate::model::Model;
use crate::worker::Payer;

/// For what needs no forward pass.
pub fn answer<T: Display + 'static>(respond: fn(&Field<'_>, &Model) -> Result<T>) -> Route {
    post(async move |State(server): Shared, body: Body| {
        let (intake, body) = Intake::start(&server, body).await?;
        let lease = intake.lease().clone();
        let respond = move |body: &Field<'_>, model: &Model| paid(respond(body, model)?.to_string(), lease);
        intake.understand(body, None, respond).await.map(|(response, _)| response)
    })
}

pub fn generate(read: ReadRequest) -> Route {
    post(async move |State(server): Shared, body: Body| {
        let (intake, body) = Intake::start(&server, body).await?;
        let place = server.admit()?;
        let preparation = intake.preparation.clone();
        let prepare = move |body: &Field<'_>, model: &Model| {
            let (request, encoder) = read(body, model)?;
            Ok((request.prepare(model, &preparation)?, encoder))
        };
        let ((prepared, encoder), ready) = intake.understand(body, None, prepare).await?;
        intake.forget_body();
        let (lease, is_streamed) = (intake.lease().clone(), prepared.is_streamed);
        let ping_interval = prepared.ping_interval.unwrap_or(server.settings.ping_interval);
        let generation =
            prepared.start(&ready.worker.paid_by(Payer { lease: lease.clone(), is_streamed })).await?;
        if is_streamed {
            return Ok(stream::respond(generation, encoder, ping_interval, (place, lease)));
        }
        let choices = generation.finish().await?;
        intake.write(move || paid(encoder.body(&choices), lease)).await
    })
}

pub fn embed(read: ReadEmbeddings) -> Route {
    post(async move |State(server): Shared, body: Body| {
        let (intake, body) = Intake::start(&server, body).await?;
        let _place = server.admit()?;
        let ((embeddings, encode), ready) = intake.understand(body, None, read).await?;
        intake.forget_body();
        let lease = intake.lease().clone();
        let numbers = embeddings.vector_count() * ready.model.width;
        lease.add(embeddings.token_count() * cost::PROMPT_TOKEN + numbers * cost::EMBEDDING_NUMBER)?;
        let vectors = embeddings.run(&ready.worker).await?;
        intake.write(move || paid(encode(vectors), lease)).await
    })
}

pub async fn slot_action(
    State(server): Shared,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Response> {
    let (intake, body) = Intake::start(&server, body).await?;
    let _place = server.admit()?;
    let folder = server.settings.slot_folder.clone();
    let (name, action) = (parameter(query.as_deref(), "model"), parameter(query.as_deref(), "action"));
    let read = move |body: &Field<'_>, model: &Model| {
        SlotAction::read(&id, action.as_deref(), body, folder.as_deref(), model)
    };
    let (action, ready) = intake.understand(body, name.as_deref(), read).await?;
    Ok(json_response(&action.run(&ready.worker).await?))
}

/// A response that has its share of memory until the last of it has been sent.
fn paid(json: String, lease: Lease) -> Result<Response> {
    struct Paid(String, #[expect(dead_code)] Lease);

    impl AsRef<[u8]> for Paid {
        fn as_ref(&self) -> &[u8] {
            self.0.as_bytes()
        }
    }

    lease.cover(json.capacity())?;
    Ok(json_text_response(Bytes::from_owner(Paid(json, lease))))
}
