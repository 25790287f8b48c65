//! Whether a connection waits for the server or for its client, and since when.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::time::Instant;

use crate::lock;

/// How long a connection without a request is safe from being closed for another.
const GRACE: Duration = Duration::from_secs(1);

/// The same for one whose client has stopped sending a request, or reading an answer.
const GRACE_IN_REQUEST: Duration = Duration::from_secs(10);

pub struct Activity(Mutex<State>);

pub struct State {
    pub phase: Phase,
    /// When bytes last moved. While headers come, when they began.
    pub since: Instant,
    /// The client has more of the last request to send.
    pub has_body_left: bool,
    awaits_body: bool,
    pub awaits_reader: bool,
    pub is_cut: bool,
    /// Of the task that waits for the socket.
    pub waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Headers,
    Request,
    Idle,
}

impl Default for Activity {
    fn default() -> Self {
        Self(Mutex::new(State {
            phase: Phase::Headers,
            since: Instant::now(),
            has_body_left: false,
            awaits_body: false,
            awaits_reader: false,
            is_cut: false,
            waker: None,
        }))
    }
}

impl Activity {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// Its rank among those that may be closed, lowest first. None may be that waits for the server.
    pub fn eviction_rank(&self) -> Option<(bool, Instant)> {
        let state = self.state();
        let is_in_request = state.awaits_body || state.awaits_reader;
        let grace = if is_in_request { GRACE_IN_REQUEST } else { GRACE };
        let awaits_client = is_in_request || state.phase != Phase::Request;
        (awaits_client && !state.is_cut && state.since.elapsed() >= grace)
            .then_some((is_in_request, state.since))
    }

    /// Makes the socket fail from now on.
    pub fn cut(&self) {
        let mut state = self.state();
        state.is_cut = true;
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Notes that a request has come with this body.
    pub fn begin(self: &Arc<Self>, body: Incoming) -> Body {
        let mut state = self.state();
        (state.phase, state.has_body_left) = (Phase::Request, !body.is_end_stream());
        Body::new(Watched { body: Body::new(body), activity: self.clone(), is_answer: false })
    }

    /// The request is over once this body has been dropped.
    pub fn end_with(self: &Arc<Self>, body: Body) -> Body {
        Body::new(Watched { body, activity: self.clone(), is_answer: true })
    }
}

struct Watched {
    body: Body,
    activity: Arc<Activity>,
    is_answer: bool,
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if !self.is_answer {
            let mut state = self.activity.state();
            state.awaits_body = frame.is_pending();
            state.has_body_left = !matches!(frame, Poll::Ready(None)) && !self.body.is_end_stream();
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut state = self.activity.state();
        match self.is_answer {
            true => (state.phase, state.since) = (Phase::Idle, Instant::now()),
            false => state.awaits_body = false,
        }
    }
}
