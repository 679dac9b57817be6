//! Which path leads where.

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Redirect;
use axum::routing::{any, get, post};

use super::handlers::{self, answer, embed, generate};
use super::server::{Route, Server};
use super::{middleware, page, state};
use crate::api::{anthropic, native, openai};
use crate::error::{ApiError, Kind};
use crate::settings::Settings;

type Table = Vec<(&'static str, Route)>;

pub fn router(server: Arc<Server>) -> Router {
    let settings = &server.settings;
    let with = |table: Table| {
        let routes = table
            .iter()
            .flat_map(|(paths, route)| paths.split(' ').map(move |path| (path, route)));
        routes.fold(Router::new(), |router, (path, route)| {
            router.route(&format!("{}{path}", settings.prefix), route.clone())
        })
    };
    let mut guarded = guarded(settings);
    if settings.has_page {
        guarded.push(("/page/markdown", post(handlers::markdown)));
    }
    let guarded =
        with(guarded).route_layer(from_fn_with_state(server.clone(), middleware::require_key));
    let mut router = with(public(settings)).merge(guarded);
    if !settings.prefix.is_empty() {
        // The page's links are relative.
        router = router.route(
            &settings.prefix,
            get(Redirect::temporary(&format!("{}/", settings.prefix))),
        );
    }
    router
        .fallback(async |uri: Uri| {
            ApiError::new(
                Kind::NotFound,
                format_args!("there is no route {}", uri.path()),
            )
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            ApiError::new(
                Kind::WrongMethod,
                format_args!("{} does not take {method}", uri.path()),
            )
        })
        .layer(from_fn_with_state(server.clone(), middleware::wrap))
        .with_state(server)
}

/// These need no key.
fn public(settings: &Settings) -> Table {
    let mut table = vec![
        ("/health /v1/health", get(state::health)),
        ("/models /v1/models", get(state::models)),
        ("/v1/models/{*name}", get(state::model)),
    ];
    if settings.has_page {
        table.extend([
            ("/ /index.html", get(page::index)),
            ("/page/{name}", get(page::file)),
        ]);
    }
    table
}

fn guarded(settings: &Settings) -> Table {
    let when = |is_on, route, problem| if is_on { route } else { refuse(problem) };
    vec![
        (
            "/v1/chat/completions /chat/completions",
            generate(openai::chat::read),
        ),
        ("/v1/completions", generate(openai::completions::read)),
        (
            "/v1/responses /responses",
            generate(openai::responses::read),
        ),
        ("/v1/messages", generate(anthropic::read)),
        (
            "/completion /completions",
            generate(native::completion::read),
        ),
        ("/infill", generate(native::infill::read)),
        ("/v1/embeddings", embed(openai::embeddings::read)),
        ("/embedding /embeddings", embed(native::embeddings::read)),
        ("/v1/messages/count_tokens", answer(anthropic::count_tokens)),
        (
            "/v1/chat/completions/input_tokens /chat/completions/input_tokens",
            answer(openai::chat::count_tokens),
        ),
        (
            "/v1/responses/input_tokens /responses/input_tokens",
            answer(openai::responses::count_tokens),
        ),
        ("/tokenize", answer(native::text::tokenize)),
        ("/detokenize", answer(native::text::detokenize)),
        ("/apply-template", answer(native::text::apply_template)),
        (
            "/props",
            get(state::props).merge(post(refusal("properties are set with flags"))),
        ),
        (
            "/slots",
            when(
                settings.has_slots,
                get(state::slots),
                "it is turned off by --no-slots",
            ),
        ),
        ("/slots/{id}", post(handlers::slot_action)),
        (
            "/metrics",
            when(
                settings.has_metrics,
                get(state::metrics),
                "start the server with --metrics",
            ),
        ),
        (
            "/rerank /reranking /v1/rerank /v1/reranking",
            embed(native::rerank::read),
        ),
        ("/models/load", post(state::load)),
        ("/models/unload", post(state::unload)),
        ("/models/sse", refuse("ask /models for each model's status")),
        (
            "/lora-adapters",
            refuse("LoRA adapters cannot be applied; merge them into the model"),
        ),
        (
            "/v1/audio/transcriptions /audio/transcriptions",
            refuse("models read text only"),
        ),
        (
            "/v1/stream /v1/stream/{*id} /v1/streams/lookup",
            refuse("streams cannot be resumed"),
        ),
        (
            "/tools /cors-proxy",
            refuse("the server runs no tools and fetches nothing"),
        ),
    ]
}

fn refuse(reason: &'static str) -> Route {
    any(refusal(reason))
}

fn refusal(reason: &'static str) -> impl Fn(Uri) -> std::future::Ready<ApiError> + Clone {
    move |uri| {
        ready(ApiError::new(
            Kind::NotSupported,
            format_args!("{} is not supported: {reason}", uri.path()),
        ))
    }
}
