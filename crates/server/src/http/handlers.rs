//! The few ways in which a request with a body is served. Reading and writing JSON can take a
//! while, so it happens away from the thread that runs the connections.

use std::fmt::Display;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::response::Response;
use axum::routing::post;
use guanaco_runtime::ModelInfo;

use super::intake::Intake;
use super::server::{Route, Shared};
use super::stream;
use super::wire::{json_response, leased_response, parameter};
use crate::api::native::slots::SlotAction;
use crate::api::{ReadEmbeddings, ReadRequest};
use crate::cost;
use crate::error::Result;
use crate::field::Field;

/// For what needs no forward pass.
pub fn answer<T: Display + 'static>(respond: fn(&Field<'_>, &ModelInfo) -> Result<T>) -> Route {
    post(async move |State(server): Shared, body: Body| {
        let (intake, body) = Intake::start(&server, body).await?;
        let lease = intake.lease().clone();
        let respond = move |body: &Field<'_>, model: &ModelInfo| {
            leased_response(respond(body, model)?.to_string(), lease)
        };
        intake
            .parse(body, None, respond)
            .await
            .map(|(response, _)| response)
    })
}

pub fn generate(read: ReadRequest) -> Route {
    post(async move |State(server): Shared, body: Body| {
        let (intake, body) = Intake::start(&server, body).await?;
        let permit = server.admit()?;
        let context = intake.context.clone();
        let prepare = move |body: &Field<'_>, model: &ModelInfo| {
            let (request, encoder) = read(body, model)?;
            let (is_streamed, ping_interval) = (
                request.options.generation.stream,
                request.options.ping_interval,
            );
            Ok((
                request.prepare(model, &context)?,
                encoder,
                is_streamed,
                ping_interval,
            ))
        };
        let ((prepared, encoder, is_streamed, ping_interval), runtime) =
            intake.parse(body, None, prepare).await?;
        intake.release_body();
        let lease = intake.lease().clone();
        let ping_interval = ping_interval.unwrap_or(server.settings.ping_interval);
        let generation = runtime.submit(prepared).await?;
        if is_streamed {
            return Ok(stream::respond(
                generation,
                encoder,
                ping_interval,
                (permit, lease),
            ));
        }
        let choices = generation.finish().await?;
        intake
            .write(move || leased_response(encoder.body(&choices), lease))
            .await
    })
}

pub fn embed(read: ReadEmbeddings) -> Route {
    post(async move |State(server): Shared, body: Body| {
        let (intake, body) = Intake::start(&server, body).await?;
        let _permit = server.admit()?;
        let ((embeddings, encode), runtime) = intake.parse(body, None, read).await?;
        intake.release_body();
        let lease = intake.lease().clone();
        let numbers = embeddings.vector_count() * runtime.model().embedding_size;
        lease.add(
            embeddings.input_tokens() * cost::PROMPT_TOKEN + numbers * cost::EMBEDDING_NUMBER,
        )?;
        let vectors = embeddings.run(&runtime).await?;
        intake
            .write(move || leased_response(encode(vectors), lease))
            .await
    })
}

pub async fn slot_action(
    State(server): Shared,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Response> {
    let (intake, body) = Intake::start(&server, body).await?;
    let _permit = server.admit()?;
    let folder = server.settings.slot_folder.clone();
    let (name, action) = (
        parameter(query.as_deref(), "model"),
        parameter(query.as_deref(), "action"),
    );
    let read = move |body: &Field<'_>, model: &ModelInfo| {
        SlotAction::read(&id, action.as_deref(), body, folder.as_deref(), model)
    };
    let (action, runtime) = intake.parse(body, name.as_deref(), read).await?;
    Ok(json_response(&action.run(&runtime).await?))
}

pub async fn markdown(State(server): Shared, body: Body) -> Result<Response> {
    let (intake, body) = Intake::start(&server, body).await?;
    let lease = intake.lease().clone();
    server.markdown.render(body, lease, &server.budget).await
}
