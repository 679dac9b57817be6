//! What happens around every route: the checks on who calls, and errors in the words of the route's
//! API.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::{debug, info};

use super::server::Server;
use super::wire::json_response;
use crate::error::{ApiError, Kind, Result};

/// Leaves the wording to [`wrap`], which knows the route.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = self.status().into_response();
        response.extensions_mut().insert(self);
        response
    }
}

pub async fn wrap(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let mut response = check_and_run(&server, request, next).await.into_response();
    let status = response.status();
    if let Some(error) = response.extensions_mut().remove::<ApiError>() {
        // Programs that wait for the model to load would fill the log.
        if matches!(error.kind, Kind::Unavailable | Kind::NotFound) {
            debug!("{method} {path}: {} {error}", status.as_u16());
        } else {
            info!("{method} {path}: {} {error}", status.as_u16());
        }
        let body = if path.contains("/v1/messages") {
            error.to_anthropic()
        } else {
            error.to_openai()
        };
        let (parts, body) = json_response(&body).into_parts();
        *response.body_mut() = body;
        response.headers_mut().remove(header::CONTENT_LENGTH);
        response.headers_mut().extend(parts.headers);
        if error.kind == Kind::QueueFull {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        }
    } else {
        debug!("{method} {path}: {}", status.as_u16());
    }
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

async fn check_and_run(server: &Server, request: Request, next: Next) -> Result<Response> {
    let access = &server.settings.access;
    if server.is_loopback {
        access.check_host(request.headers())?;
    }
    let cors = access.check_origin(request.headers())?;
    let is_preflight = request.method() == Method::OPTIONS;
    let mut response = if is_preflight {
        StatusCode::NO_CONTENT.into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(cors);
    Ok(response)
}

pub async fn require_key(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if let Err(error) = server.settings.access.check_key(request.headers()) {
        super::body::discard(request.into_body());
        return Err(error);
    }
    Ok(next.run(request).await)
}
