//! The routes that show the server's state, or load and unload its models.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use guanaco_runtime::{Registry, Runtime};
use serde_json::json;

use super::intake::Intake;
use super::server::{Server, Shared};
use super::wire::{json_response, parameter};
use crate::api::openai::models::{self, ListedModel};
use crate::api::{metrics, native};
use crate::error::{ApiError, Kind, Result};

pub async fn health(State(server): Shared) -> Result<Response> {
    server.host.health()?;
    Ok(json_response(&json!({"status": "ok"})))
}

pub async fn props(State(server): Shared, RawQuery(query): RawQuery) -> Result<Response> {
    let name = parameter(query.as_deref(), "model");
    if let (Some(registry), None) = (server.host.registry(), &name) {
        return Ok(json_response(&native::folder_props(
            registry.max_loaded(),
            &server.settings,
        )));
    }
    let runtime = server.host.peek(name.as_deref()).await?;
    Ok(json_response(&native::props(
        runtime.model(),
        &server.settings,
        &runtime.status(),
    )?))
}

/// It loads no model, and keeps none from being idle.
pub async fn metrics(State(server): Shared, RawQuery(query): RawQuery) -> Result<Response> {
    let (registry, name) = (server.host.registry(), parameter(query.as_deref(), "model"));
    let only = match registry.zip(name) {
        Some((registry, name)) => Some(registry.resolve(Some(&name)).await?),
        None => None,
    };
    let loaded = server.host.loaded()?;
    let shown = loaded.iter().filter(|runtime| {
        only.as_ref()
            .is_none_or(|name| name == runtime.model().name())
    });
    let models: Vec<_> = shown
        .map(|runtime| (runtime.model().name(), runtime.status()))
        .collect();
    let text = metrics::render(&models, registry.is_some() && only.is_none());
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response())
}

pub async fn slots(State(server): Shared, RawQuery(query): RawQuery) -> Result<Response> {
    let runtime = server
        .host
        .peek(parameter(query.as_deref(), "model").as_deref())
        .await?;
    let status = runtime.status();
    let needs_room = parameter(query.as_deref(), "fail_on_no_slot")
        .is_some_and(|value| !matches!(&*value, "" | "0"));
    if needs_room && status.processing() == runtime.model().slots {
        return Err(ApiError::new(Kind::Unavailable, "no slot available"));
    }
    Ok(json_response(&native::slots::list(
        &status,
        runtime.model(),
    )))
}

pub async fn models(State(server): Shared) -> Result<Response> {
    let mut names = match server.host.registry() {
        Some(registry) => registry.names().await?,
        None => vec![],
    };
    let loaded = server.host.loaded()?;
    names.extend(loaded.iter().map(|runtime| runtime.model().name().into()));
    names.sort();
    names.dedup();
    Ok(json_response(&models::list(&Vec::from_iter(
        names.iter().map(|name| listed(&server, &loaded, name)),
    ))))
}

pub async fn model(State(server): Shared, Path(name): Path<String>) -> Result<Response> {
    let name = match server.host.registry() {
        Some(registry) => registry.resolve(Some(&name)).await?,
        None => server.host.peek(None).await?.model().name().into(),
    };
    Ok(json_response(&models::entry(&listed(
        &server,
        &server.host.loaded()?,
        &name,
    ))))
}

fn listed<'a>(server: &Server, loaded: &'a [Runtime], name: &'a str) -> ListedModel<'a> {
    let is_loading = server
        .host
        .registry()
        .and_then(|registry| registry.loading())
        .is_some_and(|it| it == name);
    let runtime = loaded.iter().find(|runtime| runtime.model().name() == name);
    runtime.map_or(ListedModel::Unloaded { name, is_loading }, |runtime| {
        ListedModel::Loaded(runtime.model())
    })
}

pub async fn load(State(server): Shared, body: Body) -> Result<Response> {
    let (_, name) = registry_and_name(&server, body).await?;
    let _permit = server.admit()?;
    server.host.get(name.as_deref()).await?;
    Ok(json_response(&json!({"success": true})))
}

pub async fn unload(State(server): Shared, body: Body) -> Result<Response> {
    let (registry, name) = registry_and_name(&server, body).await?;
    let _permit = server.admit()?;
    registry.unload(name.as_deref()).await?;
    Ok(json_response(&json!({"success": true})))
}

async fn registry_and_name(
    server: &Server,
    body: Body,
) -> Result<(&Arc<Registry>, Option<String>)> {
    let (_, body) = Intake::start(server, body).await?;
    let alone = || {
        ApiError::new(
            Kind::NotSupported,
            "this server runs one model; start it with --models-dir",
        )
    };
    Ok((
        server.host.registry().ok_or_else(alone)?,
        body["model"].as_str().map(Into::into),
    ))
}
