//! Choosing how a job starts: as a new program, as the standby, or in a runtime.

use abi::message::{Failure, Role, Spawn};

use super::code::Code;
use super::job::{Streams, supervise};
use super::launch::{Launched, caller_for, launch};
use super::runtime::Runtime;
use super::standby::{self, Share, Standby};
use crate::channel::reply;
use crate::channel::stream::{Incoming, Outgoing};
use crate::prelude::*;
use crate::process::Tracer;

/// Starts a job, and replies.
pub fn spawn(id: u32, mut request: Spawn) {
    let streams = Streams {
        stdin: Incoming::open(request.stdin),
        outputs: [request.stdout, request.stderr].map(Outgoing::open),
        tracer: Tracer::new(id, request.trace),
    };
    let caller = match caller_for(&request) {
        Ok(caller) => caller,
        Err(failure) => return reply(id, Err(failure)),
    };
    let mut standby = None;
    let launched = match core::mem::replace(&mut request.role, Role::Program) {
        Role::Program if standby::conflicts() => {
            return supervise_later(id, streams, async move {
                standby::make_way().await;
                launch(caller, &mut request)
            });
        }
        Role::Program => launch(caller, &mut request),
        Role::Standby => {
            let env = request.env.clone();
            launch(caller, &mut request).inspect(|launched| {
                standby = Some(Standby::new(Runtime::new(launched.clone()), env));
            })
        }
        Role::Runtime { orders, may_be_warm } => {
            let code = Code { id, caller, request, orders };
            match if may_be_warm { standby::claim(&code.request).map_err(Some) } else { Err(None) }
            {
                Ok(Share::Whole(runtime)) => {
                    runtime.launched.process.memory().inspect(|it| it.space.borrow().prefault());
                    code.run_in(&runtime, None)
                }
                Ok(Share::Copy(runtime, copying)) => {
                    let launching = async move { code.run_in_copy_of(&runtime, copying).await };
                    return supervise_later(id, streams, launching);
                }
                Err(reason) if standby::conflicts() => {
                    return supervise_later(id, streams, async move {
                        standby::make_way().await;
                        code.run_cold(reason)
                    });
                }
                Err(reason) => code.run_cold(reason),
            }
        }
    };
    reply(id, launched.map(|launched| supervise(id, launched, streams, standby)));
}

fn supervise_later(
    id: u32,
    streams: Streams,
    launching: impl Future<Output = Result<Launched, Failure>> + 'static,
) {
    super::reply_later(id, async move {
        launching.await.map(|launched| supervise(id, launched, streams, None))
    });
}
