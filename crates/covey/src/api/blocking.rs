//! The API for programs that have no async runtime.

/// Gives every call a blocking form: write `.wait()` in place of `.await`.
///
/// A node or a client runs on a thread of its own, so the caller needs no runtime. Do not wait on
/// a thread of one: its other tasks would stall.
///
/// ```
/// use covey::{Blocking, Cache, Config, Node};
///
/// let mut config = Config::default();
/// config.node.listen.set_port(0);
/// let node = Node::start(config).wait()?;
/// let squares: Cache<u64, u64> = node.cache("squares").open().wait()?;
/// let square = squares.get_or_load(&12, || async { Ok::<_, covey::Error>(12 * 12) }).wait()?;
/// assert_eq!(squares.get(&12).wait()?, Some(square));
/// node.shutdown().wait()?;
/// # Ok::<(), covey::Error>(())
/// ```
pub trait Blocking: Future + Sized {
    /// Blocks this thread until the call ends.
    fn wait(self) -> Self::Output {
        pollster::block_on(self)
    }
}

impl<F: Future> Blocking for F {}
