//! Waiting for many files at once, and the files that exist only to be waited for.

mod epoll;
mod eventfd;
mod poll;
mod signalfd;
mod timerfd;

pub use epoll::{Epoll, EpollEvent};
pub use eventfd::EventFd;
pub use poll::{Probe, poll};
pub use signalfd::SignalFd;
pub use timerfd::TimerFd;
